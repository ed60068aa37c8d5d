import { Plus, Trophy } from "lucide-react";
import { Link } from "wouter";
import { useApi } from "../api/client";
import type { Experiment, Standings } from "../api/types";
import { Menu } from "../components/Controls";
import { useFields } from "../components/Filters";
import { Title } from "../components/Shell";
import { StandingsView } from "../components/Standings";
import { Empty, Loaded } from "../components/States";
import { fieldLabel } from "../lib/filters";
import { mean, moment } from "../lib/format";
import { describeRun, settingsOf } from "../lib/runs";
import { chooseUrl, runUrl, useUrlList, useUrlState } from "../lib/url";

function Result({ ids, by }: { ids: string[]; by: string | undefined }) {
  const query = useApi<Standings>(["runs", ...ids.map((id) => `run:${id}`)], "standings", { run: ids, by });
  return (
    <Loaded query={query}>
      {(found) => (
        <StandingsView
          found={found}
          link={(standing, name) => (
            <Link href={runUrl(standing.run)} className="link">
              {name}
            </Link>
          )}
        />
      )}
    </Loaded>
  );
}

function SplitBy({ run }: { run: string }) {
  const [{ by = "" }, update] = useUrlState();
  const fields = useFields({ run }).filter((field) => field.startsWith("$.input_metadata.dataset_info."));
  return (
    <label className="inline">
      <span className="muted">Split by</span>
      <select value={by} onChange={(event) => update({ by: event.target.value, slice: "" })}>
        {[...new Set(["", ...fields, by])].map((field) => (
          <option key={field} value={field}>
            {fieldLabel(field) || "nothing"}
          </option>
        ))}
      </select>
    </label>
  );
}

export function ChooseView() {
  const [{ by }, update] = useUrlState();
  const ids = useUrlList("run");
  const all = useApi<{ runs: Experiment[] }>(["runs"], "runs", { limit: 300 }).data?.runs ?? [];
  const runs = all.filter((run) => run.kind === "eval");
  const name = (runs.find((run) => ids.includes(run.experiment_id)) ?? runs[0])?.name;
  const alike = runs.filter((run) => run.name === name);
  // The newest run of each model and setting.
  const newest = new Map(alike.toReversed().map((run) => [describeRun(run) + settingsOf(run), run.experiment_id]));
  const toggle = (id: string) => update({ run: ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id] });
  return (
    <main className="page">
      <Title text="Choose" />
      <header className="page-head">
        <div className="grow">
          <h1>Choose</h1>
          <div className="meta">Score, cost and latency, on the questions that every run scored.</div>
        </div>
        {ids[0] && <SplitBy run={ids[0]} />}
        <Menu icon={Plus} label="Runs" right>
          {() => (
            <div className="choices">
              {[...alike, ...runs.filter((run) => run.name !== name)].map((run) => (
                <label key={run.experiment_id} className="inline">
                  <input
                    type="checkbox"
                    checked={ids.includes(run.experiment_id)}
                    onChange={() => toggle(run.experiment_id)}
                  />
                  <span className="clip grow" title={`${describeRun(run)} ${settingsOf(run)}`}>
                    {describeRun(run)} <span className="faint">{run.name}</span>
                  </span>
                  <span className="muted num">
                    {mean(run.summary?.score)} · {moment(run.created_at)}
                  </span>
                </label>
              ))}
            </div>
          )}
        </Menu>
      </header>
      {ids.length > 0 ? (
        <Result ids={ids} by={by} />
      ) : (
        <Empty icon={Trophy} title="Choose some runs">
          <p>Tick them under Runs, here or on the first page.</p>
          {newest.size > 0 && (
            <Link
              href={chooseUrl([...newest.values()].slice(-24))}
              className="button primary"
              style={{ marginTop: 10 }}
            >
              Take the newest run of each model in {name}
            </Link>
          )}
        </Empty>
      )}
    </main>
  );
}
