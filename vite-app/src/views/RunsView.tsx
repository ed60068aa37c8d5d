import { FlaskConical, GitCompareArrows, SearchX, Trophy } from "lucide-react";
import { createContext, use, useState } from "react";
import { Link, useLocation } from "wouter";
import { useApi, useProgress } from "../api/client";
import { usePaged } from "../api/paged";
import type { EvalName, Experiment, ServerStatus } from "../api/types";
import { Legend, TrendChart } from "../charts/series";
import { Panel, SearchBox } from "../components/Controls";
import { type Column, Grid } from "../components/Grid";
import { Interval, Meter, RunStatus, totalOf } from "../components/Marks";
import { Title } from "../components/Shell";
import { Empty, Failure, Loaded, Loading } from "../components/States";
import { count, dollars, domainOf, duration, MISSING, mean, moment, plural, range } from "../lib/format";
import { useKeys } from "../lib/keys";
import { caseOf, modelOf, settingsOf, trendOf, unscored, validates } from "../lib/runs";
import { chooseUrl, compareUrl, runUrl, useUrlState, withParams } from "../lib/url";

const Choice = createContext({ chosen: [] as Experiment[], toggle: (_: Experiment) => {} });

function Choose(run: Experiment) {
  const { chosen, toggle } = use(Choice);
  const checked = chosen.some((other) => other.experiment_id === run.experiment_id);
  return (
    <label className="inline" style={{ height: 40 }}>
      <input
        type="checkbox"
        aria-label={`Compare ${run.experiment_id}`}
        checked={checked}
        onChange={() => toggle(run)}
      />
    </label>
  );
}

function Score(run: Experiment) {
  const summary = useProgress(run)?.summary;
  if (summary?.score == null) return <span className="faint">{MISSING}</span>;
  const { score, ci_low: low, ci_high: high } = summary;
  const domain = domainOf([score, low, high]);
  return (
    <span className="inline num">
      <span style={{ flex: "none", minWidth: 96 }}>
        <strong>{mean(score)}</strong>{" "}
        {run.status !== "finished" && <span className="sub">{run.status === "running" ? "so far" : "partial"}</span>}
        {low != null && <div className="sub">{range(low, high)}</div>}
      </span>
      <Interval value={score} low={low} high={high} domain={domain} mark={run.passed_threshold?.success} />
    </span>
  );
}

function Scored(run: Experiment) {
  const progress = useProgress(run);
  if (!progress) return <span className="bone" />;
  const missing = unscored(progress.summary);
  return (
    <div className="num">
      {count(progress.summary.scored)} <span className="faint">/ {count(totalOf(run, progress))}</span>
      {run.status === "running" ? (
        <Meter run={run} progress={progress} />
      ) : (
        missing > 0 && <div className="sub bad">{count(missing)} unscored</div>
      )}
    </div>
  );
}

function Truncated(run: Experiment) {
  const truncated = useProgress(run)?.summary.truncated;
  return <span className={truncated ? "warn" : "faint"}>{count(truncated)}</span>;
}

function Cost(run: Experiment) {
  const summary = useProgress(run)?.summary;
  const roles = Object.entries(summary?.usage_by_role ?? {});
  const hint = roles.map(([role, usage]) => `${role}: ${dollars(usage.cost_dollars)}`).join("\n");
  return <span title={hint}>{dollars(roles.length ? summary?.total_cost_dollars : summary?.cost_dollars)}</span>;
}

const KEPT_END = 8;

/** Checkpoints of one model differ at the end of their names, so a long name is clipped before that. */
const keepEnd = (name: string) => (
  <span className="ends">
    <span className="clip">{name.slice(0, -KEPT_END)}</span>
    {name.slice(-KEPT_END)}
  </span>
);

const twoLines = (first: React.ReactNode, second: string, hint?: string | null) => (
  <>
    <div className="clip" title={hint ?? undefined}>
      {first}
    </div>
    <div className="sub clip" title={second}>
      {second}
    </div>
  </>
);

/** Where a case comes among its eval's, for when nothing else that was recorded names it. */
function placeOf(run: Experiment): string {
  const { _slot: slot, _cases: cases = "1", _rollout_marks: recent } = run.fingerprint ?? {};
  return slot && cases !== "1" && !recent ? `case ${Number.parseInt(slot, 10) + 1}` : "";
}

const COLUMNS: Column<Experiment>[] = [
  { title: "Compare", untitled: true, width: "32px", cell: Choose },
  {
    title: "Eval",
    width: "minmax(130px, 1.3fr)",
    cell: (run) =>
      twoLines(
        <Link href={runUrl(run.experiment_id)}>
          <strong>{run.name}</strong>
        </Link>,
        `${validates(run) ? "Validation · " : run.kind === "training" ? "Training · " : ""}${run.experiment_id}`,
        run.description,
      ),
  },
  {
    title: "Model",
    width: "minmax(120px, 1.3fr)",
    cell: (run) =>
      twoLines(
        run.model || run.fingerprint?._label ? keepEnd(modelOf(run)) : MISSING,
        [caseOf(run) || placeOf(run), settingsOf(run)].filter(Boolean).join(" · "),
        run.model,
      ),
  },
  { title: "Status", width: "100px", cell: (run) => <RunStatus run={run} /> },
  { title: "Score, 95% interval", width: "minmax(180px, 1.4fr)", cell: Score },
  { title: "Scored", width: "minmax(96px, 0.6fr)", right: true, cell: Scored },
  { title: "Truncated", width: "78px", right: true, cell: Truncated },
  { title: "Cost", width: "76px", right: true, cell: Cost },
  {
    title: "Started",
    width: "130px",
    right: true,
    cell: (run) => twoLines(moment(run.created_at), run.duration_seconds == null ? "" : duration(run.duration_seconds)),
  },
];

function Trend({ name }: { name: string }) {
  const [, navigate] = useLocation();
  const runs = useApi<{ runs: Experiment[] }>(["runs"], "runs", { name, limit: 60 }).data?.runs;
  const series = trendOf(runs ?? []);
  if (series.flatMap((line) => line.runs).length < 2) return null;
  return (
    <Panel title={`Trend of ${name}`} aside={<Legend names={series.map((line) => line.name)} />}>
      <TrendChart height={160} series={series} onPick={(run) => navigate(runUrl(run.experiment_id))} />
    </Panel>
  );
}

function CompareButton({ chosen }: { chosen: Experiment[] }) {
  // The older run is the baseline.
  const [a, b] = chosen.toSorted((x, y) => Date.parse(x.created_at) - Date.parse(y.created_at));
  if (!a || !b)
    return <span className="faint">{a ? "Tick one more run to compare" : "Tick runs to compare them"}</span>;
  return (
    <>
      <Link href={chooseUrl(chosen.map((run) => run.experiment_id))} className="button">
        <Trophy />
        Choose among {chosen.length}
      </Link>
      {chosen.length === 2 && (
        <Link href={compareUrl(a.experiment_id, b.experiment_id)} className="button primary">
          <GitCompareArrows />
          Compare these two
        </Link>
      )}
    </>
  );
}

function RunList({ total }: { total: number }) {
  const [url, update] = useUrlState();
  const [, navigate] = useLocation();
  const params = { name: url.eval, q: url.q };
  const list = usePaged<Experiment>(
    { topics: ["runs"], path: "runs", params, items: "runs" },
    url.q ? undefined : total,
  );
  const [chosen, setChosen] = useState<Experiment[]>([]);
  const [line, setLine] = useState<number>();
  const open = (run: Experiment) => navigate(runUrl(run.experiment_id));
  const toggle = (run: Experiment) => {
    const others = chosen.filter((other) => other.experiment_id !== run.experiment_id);
    setChosen(others.length < chosen.length ? others : [...others, run]);
  };
  const move = (by: number) => () => setLine(Math.min(list.count - 1, Math.max(0, (line ?? -1) + by)));
  const current = line === undefined ? undefined : list.at(line);
  useKeys({
    j: move(1),
    ArrowDown: move(1),
    k: move(-1),
    ArrowUp: move(-1),
    Enter: current && (() => open(current)),
    x: current && (() => toggle(current)),
  });
  return (
    <section className="card fill">
      <div className="toolbar">
        <SearchBox label="Search runs" value={url.q ?? ""} onChange={(q) => update({ q })} />
        <span className="grow" />
        <CompareButton chosen={chosen} />
      </div>
      {list.error ? (
        <Failure error={list.error} />
      ) : list.count === 0 ? (
        list.pending ? (
          <Loading />
        ) : (
          <Empty icon={SearchX} title="No runs match" />
        )
      ) : (
        <Choice value={{ chosen, toggle }}>
          <Grid
            label="Runs"
            identity={list.identity}
            columns={COLUMNS}
            count={list.count}
            at={list.at}
            onRange={list.show}
            onPick={open}
            selected={line}
            rowHeight={52}
          />
        </Choice>
      )}
    </section>
  );
}

function Welcome() {
  const status = useApi<ServerStatus>([], "status").data;
  return (
    <Empty icon={FlaskConical} title="No runs yet">
      <p>Run an eval with pytest, and it appears here as it goes. To start from an example:</p>
      <pre>{"ep init\npytest"}</pre>
      {status && (
        <p className="faint" style={{ marginTop: 10 }}>
          Watching <code>{status.db_path}</code>
        </p>
      )}
    </Empty>
  );
}

function Runs({ evals }: { evals: EvalName[] }) {
  const [{ eval: name }] = useUrlState();
  const all = evals.reduce((sum, entry) => sum + entry.runs, 0);
  const total = name ? (evals.find((entry) => entry.name === name)?.runs ?? 0) : all;
  const trend = name ?? evals.find((entry) => entry.runs > 1)?.name;
  const link = (target: string | undefined, runs: number) => (
    <Link
      key={target}
      href={withParams("/", { eval: target })}
      aria-current={target === name ? "page" : undefined}
      title={target}
    >
      <span className="grow clip">{target ?? "All runs"}</span>
      <span className="num">{count(runs)}</span>
    </Link>
  );
  return (
    <div className="with-rail">
      <nav className="rail" aria-label="Evals">
        {link(undefined, all)}
        <h2>Evals</h2>
        {evals.map((entry) => link(entry.name, entry.runs))}
      </nav>
      <main className="page">
        <div className="inline" style={{ alignItems: "baseline", gap: 12 }}>
          <h1 className="clip">{name ?? "All runs"}</h1>
          <span className="muted">{plural(total, "run")}</span>
        </div>
        {trend && <Trend name={trend} />}
        <RunList total={total} />
      </main>
    </div>
  );
}

export function RunsView() {
  const evals = useApi<EvalName[]>(["runs"], "evals");
  return (
    <>
      <Title text="Runs" />
      <Loaded query={evals}>{(names) => (names.length ? <Runs evals={names} /> : <Welcome />)}</Loaded>
    </>
  );
}
