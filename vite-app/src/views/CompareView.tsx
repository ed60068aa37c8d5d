import { ArrowLeftRight, GitCompareArrows } from "lucide-react";
import { Fragment } from "react";
import { Link, useLocation } from "wouter";
import { useApi } from "../api/client";
import type { Comparison, Experiment } from "../api/types";
import { Facts, IconButton, Panel } from "../components/Controls";
import { Interval } from "../components/Marks";
import { Title } from "../components/Shell";
import { Empty, Loaded, Notice } from "../components/States";
import { Words } from "../components/Words";
import { count, mean, moment, signed } from "../lib/format";
import { groupBy } from "../lib/group";
import { describeRun, settingsOf } from "../lib/runs";
import { compareUrl, runUrl, useUrlState, withParams } from "../lib/url";
import { Pairs } from "./Pairs";

const VERDICTS = {
  better: { tone: "good", text: "B is better" },
  worse: { tone: "bad", text: "B is worse" },
  inconclusive: { tone: "muted", text: "Inconclusive" },
};

function Difference({ comparison }: { comparison: Comparison }) {
  const { difference, ci_low: low, ci_high: high, p_value: p, detectable } = comparison;
  const { tone, text } = VERDICTS[comparison.verdict];
  const reach = 1.15 * Math.max(0.01, ...[difference, low ?? 0, high ?? 0].map(Math.abs));
  return (
    <Panel title="Paired difference, B minus A" size="wide">
      <div className="inline">
        <div className="figure num grow">
          {signed(difference)}
          {low !== null && high !== null && (
            <small>
              95% interval {signed(low)} to {signed(high)}
            </small>
          )}
        </div>
        <span className={`badge ${tone}`}>{text}</span>
      </div>
      <div>
        <div className="inline">
          <Interval value={difference} low={low} high={high} domain={[-reach, reach]} mark={0} tone={tone} />
        </div>
        <div className="scale">
          <span>A is better</span>
          <span>0</span>
          <span>B is better</span>
        </div>
      </div>
      {tone !== "muted" && p >= 0.05 && (
        <p className="muted">
          The verdict is a one-sided test at 5%. The interval and p are two-sided, and so stricter.
        </p>
      )}
      <Facts
        facts={[
          ["Shared questions", count(comparison.questions)],
          ["Left out, having failed in B", comparison.broke > 0 && count(comparison.broke)],
          ["Standard error", comparison.standard_error !== null && mean(comparison.standard_error)],
          ["p", p < 0.001 ? "< 0.001" : p.toFixed(3)],
          ["Smallest detectable change", detectable !== null && mean(detectable)],
        ]}
      />
    </Panel>
  );
}

function Side({ side, run, value }: { side: string; run: Experiment; value: number }) {
  return (
    <Panel title={side} size="narrow">
      <div className="figure num">
        {mean(value)}
        <small>on shared questions</small>
      </div>
      <div>
        <div className="clip" title={run.model ?? undefined}>
          {describeRun(run)}
        </div>
        <div className="clip muted" title={settingsOf(run)}>
          {settingsOf(run)}
        </div>
        <div className="clip">
          <Link href={runUrl(run.experiment_id)} className="link">
            {run.experiment_id}
          </Link>
        </div>
      </div>
    </Panel>
  );
}

function Result({ a, b }: { a: string; b: string }) {
  const path = compareUrl(a, b).slice(1);
  const topics = ["runs", `run:${a}`, `run:${b}`];
  return (
    <Loaded query={useApi<Comparison>(topics, path)}>
      {(comparison) => (
        <>
          {comparison.warnings.length > 0 && <Notice>{comparison.warnings.join("\n")}</Notice>}
          <div className="panels">
            <Difference comparison={comparison} />
            <Side side="A, the baseline" run={comparison.a as Experiment} value={comparison.score_a} />
            <Side side="B" run={comparison.b as Experiment} value={comparison.score_b} />
          </div>
          {comparison.changes.length > 0 && (
            <p className="muted clip" title={comparison.changes.join("\n")}>
              <strong>From A to B:</strong>{" "}
              {comparison.changes.map((change) => change.replace(/^completion_params\./, "")).join(" · ")}
            </p>
          )}
          {comparison.wordings.length > 0 && (
            <section className="verdict card wordings" aria-label="What changed">
              <dl>
                {comparison.wordings.map(({ subject, where, before, after }, index) => (
                  <Fragment key={index}>
                    <dt>
                      {subject} <div className="faint">{where}</div>
                    </dt>
                    <dd>
                      <Words before={before} after={after} />
                    </dd>
                  </Fragment>
                ))}
              </dl>
            </section>
          )}
          <Pairs comparison={comparison} path={`${path}/pairs`} topics={topics} />
        </>
      )}
    </Loaded>
  );
}

interface PickerProps {
  label: string;
  runs: Experiment[];
  value: string | undefined;
  onChange: (id: string) => void;
}

function Picker({ label, runs, value = "", onChange }: PickerProps) {
  const describe = (run: Experiment) =>
    [describeRun(run), moment(run.created_at), mean(run.summary?.score), run.experiment_id].join(" · ");
  return (
    <label className="inline">
      <strong>{label}</strong>
      <select style={{ width: 330 }} value={value} onChange={(event) => onChange(event.target.value)}>
        {!runs.some((run) => run.experiment_id === value) && <option value={value}>{value || "Choose a run"}</option>}
        {[...groupBy(runs, (run) => run.name)].map(([name, group]) => (
          <optgroup key={name} label={name}>
            {group.map((run) => (
              <option key={run.experiment_id} value={run.experiment_id}>
                {describe(run)}
              </option>
            ))}
          </optgroup>
        ))}
      </select>
    </label>
  );
}

export function CompareView({ a, b }: { a?: string; b?: string }) {
  const [, navigate] = useLocation();
  // B waits here while there is no A.
  const [{ second }] = useUrlState();
  const all = useApi<{ runs: Experiment[] }>(["runs"], "runs", { limit: 300 }).data?.runs ?? [];
  const runs = all.filter((run) => run.kind === "eval");
  const go = (first: string, other: string | undefined) => navigate(compareUrl(first, other ?? "").replace(/\/$/, ""));
  // The likeliest comparison: the named or the latest run, against the run of the same eval before it.
  const before = (run: Experiment) => runs.slice(runs.indexOf(run) + 1).find((other) => other.name === run.name);
  const later = a ? runs.find((run) => run.experiment_id === a) : runs.find(before);
  const earlier = later && before(later);
  return (
    <main className="page">
      <Title text="Compare" />
      <header className="inline wrap">
        <h1 className="grow" style={{ minWidth: 100 }}>
          Compare
        </h1>
        <Picker label="A" runs={runs} value={a} onChange={(id) => go(id, b ?? second)} />
        <IconButton icon={ArrowLeftRight} label="Swap A and B" disabled={!a || !b} onClick={() => b && go(b, a)} />
        <Picker
          label="B"
          runs={runs}
          value={b ?? second}
          onChange={(id) => (a ? go(a, id) : navigate(withParams("/compare", { second: id })))}
        />
      </header>
      {a && b ? (
        <Result a={a} b={b} />
      ) : (
        <Empty icon={GitCompareArrows} title={a || second ? "Choose a second run" : "Choose two runs"}>
          <p>Their questions are paired, which shows a smaller change than two separate scores can.</p>
          {later && earlier && (
            <Link
              href={compareUrl(earlier.experiment_id, later.experiment_id)}
              className="button primary"
              style={{ marginTop: 10 }}
            >
              {a ? "Compare it with the run before it" : `Compare the last two runs of ${later.name}`}
            </Link>
          )}
        </Empty>
      )}
    </main>
  );
}
