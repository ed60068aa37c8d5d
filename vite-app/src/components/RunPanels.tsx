import { type ReactNode, useState } from "react";
import { runPath, useApi } from "../api/client";
import type { Bin, Breakdown, Experiment, Progress } from "../api/types";
import { SELECTORS } from "../lib/filters";
import { count, dollars, domainOf, mean, percent, plural, range, score } from "../lib/format";
import { gistOf } from "../lib/labels";
import { unscored } from "../lib/runs";
import { type Params, useUrlState } from "../lib/url";
import { Facts, Panel } from "./Controls";
import { CLOSED } from "./Filters";
import { Interval, Meter, totalOf } from "./Marks";
import { Usage } from "./Usage";

interface Props {
  run: Experiment;
  progress: Progress | undefined;
}

const BAR_HEIGHT = 66;
const MOST_LABELS = 11;
const METRICS_AT_FIRST = 4;
const CAUSES_AT_FIRST = 3;

/** A figure's link lists exactly the rows that it counts, so it takes the place of every other filter. */
const only = (filters: Params) => ({
  ...Object.fromEntries(SELECTORS.map((name) => [name, ""])),
  ...filters,
  ...CLOSED,
});

/** The first few of a list, and a button for the rest. */
function useFirst<T>(items: T[], few: number, noun: string): [T[], ReactNode] {
  const [all, setAll] = useState(false);
  const rest = items.length - few;
  const button = rest > 0 && (
    <button type="button" className="more" aria-expanded={all} onClick={() => setAll(!all)}>
      {all ? "Show fewer" : plural(rest, `more ${noun}`)}
    </button>
  );
  return [all ? items : items.slice(0, few), button];
}

function ScorePanel({ run, progress }: Props) {
  const summary = progress?.summary;
  const threshold = run.passed_threshold?.success;
  const domain = domainOf([summary?.ci_low, summary?.ci_high, summary?.score, threshold]);
  const final = run.status === "finished";
  const method = final && run.aggregation_method !== "mean" ? ` (${run.aggregation_method})` : "";
  const unfinished = run.status === "running" ? "Mean score so far" : "Mean score until it stopped";
  const [metrics, more] = useFirst(Object.entries(summary?.metrics ?? {}), METRICS_AT_FIRST, "metric");
  return (
    <Panel title={run.kind === "training" ? "Mean reward over all steps" : final ? `Score${method}` : unfinished}>
      <div className="figure num">
        {mean(summary?.score)}
        {summary?.ci_low != null && <small>95% interval {range(summary.ci_low, summary.ci_high)}</small>}
      </div>
      {summary?.score != null && (
        <div>
          <div className="inline">
            <Interval
              value={summary.score}
              low={summary.ci_low}
              high={summary.ci_high}
              domain={domain}
              mark={threshold}
            />
          </div>
          <div className="scale num">
            <span>{score(domain[0])}</span>
            <span />
            <span>{score(domain[1])}</span>
          </div>
        </div>
      )}
      <Facts
        facts={[
          ["Threshold", threshold !== undefined && score(threshold)],
          ["Standard error", summary?.standard_error != null && mean(summary.standard_error)],
          [`pass@${run.num_runs}`, run.num_runs > 1 && summary?.pass_at_k != null && mean(summary.pass_at_k)],
          [`pass^${run.num_runs}`, run.num_runs > 1 && summary?.pass_all_k != null && mean(summary.pass_all_k)],
          ...metrics.map(([name, metric]): [string, string] => [name, mean(metric.mean)]),
        ]}
      />
      {more}
    </Panel>
  );
}

function Histogram({ bins }: { bins: Bin[] }) {
  const [url, update] = useUrlState();
  const tallest = Math.max(...bins.map((bin) => bin.count));
  const every = Math.ceil(bins.length / MOST_LABELS);
  return (
    <div className="histogram num">
      {bins.map((bin, index) => {
        const chosen = url.min_score === String(bin.low) && url.max_score === String(bin.high);
        const scores =
          bin.low === bin.high ? score(bin.low) : `${score(bin.low)} to ${score(Number(bin.high.toPrecision(12)))}`;
        const label = `Score ${scores}: ${plural(bin.count, "row")}`;
        const limits = { min_score: chosen ? "" : bin.low, max_score: chosen ? "" : bin.high };
        return (
          <button
            key={bin.low}
            type="button"
            title={label}
            aria-label={label}
            aria-pressed={chosen}
            disabled={bin.count === 0}
            onClick={() => update(only(limits), { push: true })}
          >
            <span className="count">
              {bin.count > 0 &&
                (bin.count < 10_000 || bins.length < 6 ? count(bin.count) : `${Math.round(bin.count / 1000)}k`)}
            </span>
            <span className="bar" style={{ height: Math.max(bin.count ? 2 : 0, (BAR_HEIGHT * bin.count) / tallest) }} />
            <span className="tick">{index % every === 0 && score(bin.low)}</span>
          </button>
        );
      })}
    </div>
  );
}

function RowsPanel({ run, progress, breakdown }: Props & { breakdown?: Breakdown }) {
  const [url, update] = useUrlState();
  const [causes, more] = useFirst(breakdown?.causes ?? [], CAUSES_AT_FIRST, "cause");
  if (!progress) return <Panel title="Scored">{null}</Panel>;
  const { summary, running } = progress;
  const waiting = totalOf(run, progress) - summary.scored - unscored(summary) - running;
  const several = Object.keys(summary.usage_by_role ?? {}).length > 1;
  return (
    <Panel title="Scored">
      <div className="figure num">
        {count(summary.scored)}
        <small>of {plural(totalOf(run, progress), "rollout")}</small>
      </div>
      <Meter run={run} progress={progress} />
      <Facts
        facts={[
          ["Running", running > 0 && count(running)],
          [run.status === "running" ? "Waiting" : "Never began", waiting > 0 && count(waiting)],
          ["Unscored", count(unscored(summary))],
          [
            "Truncated",
            summary.truncated
              ? `${count(summary.truncated)} (${percent(summary.truncated / (summary.scored + unscored(summary)))})`
              : "0",
          ],
          ["Tokens", !several && summary.total_tokens != null && count(summary.total_tokens)],
          ["Cost", !several && summary.cost_dollars != null && dollars(summary.cost_dollars)],
        ]}
      />
      {causes.length > 0 && (
        <fieldset className="causes" aria-label="Unscored rows by cause">
          {causes.map(({ cause, wording, count: rows }) => (
            <button
              key={cause}
              type="button"
              className="inline"
              title={wording}
              aria-pressed={url.cause === cause}
              onClick={() => update(only({ cause: url.cause === cause ? "" : cause }), { push: true })}
            >
              <strong className="bad num">{count(rows)}</strong>
              <span className="clip">{gistOf(wording)}</span>
            </button>
          ))}
          {causes.length > CAUSES_AT_FIRST && Boolean(breakdown?.unlisted_causes) && (
            <p className="faint">And {plural(breakdown?.unlisted_causes ?? 0, "rarer cause")}, under Unscored.</p>
          )}
        </fieldset>
      )}
      {more}
    </Panel>
  );
}

export function RunPanels({ run, progress }: Props) {
  const breakdown = useApi<Breakdown>([`run:${run.experiment_id}`], runPath(run.experiment_id, "/breakdown")).data;
  const roles = progress?.summary.usage_by_role ?? {};
  return (
    <div className="panels">
      <ScorePanel run={run} progress={progress} />
      <Panel title="Distribution">
        {breakdown?.bins.length === 0 ? (
          <p className="faint">No scores yet.</p>
        ) : (
          <Histogram bins={breakdown?.bins ?? []} />
        )}
      </Panel>
      <RowsPanel run={run} progress={progress} breakdown={breakdown} />
      {Object.keys(roles).length > 1 && (
        <Panel title="Usage">
          <Usage roles={roles} />
        </Panel>
      )}
    </div>
  );
}
