import { runPath, useApi } from "../api/client";
import type { Bin, Breakdown, Experiment, Progress } from "../api/types";
import { count, domainOf, mean, percent, plural, range, score } from "../lib/format";
import { unscored } from "../lib/runs";
import { useUrlState } from "../lib/url";
import { Facts, Panel } from "./Controls";
import { CLOSED } from "./Filters";
import { Interval, Meter, totalOf } from "./Marks";

interface Props {
  run: Experiment;
  progress: Progress | undefined;
}

const BAR_HEIGHT = 66;
const MOST_LABELS = 11;

function ScorePanel({ run, progress }: Props) {
  const summary = progress?.summary;
  const threshold = run.passed_threshold?.success;
  const domain = domainOf([summary?.ci_low, summary?.ci_high, summary?.score, threshold]);
  const final = run.status === "finished";
  const method = final && run.aggregation_method !== "mean" ? ` (${run.aggregation_method})` : "";
  return (
    <Panel
      title={run.kind === "training" ? "Mean reward over all steps" : final ? `Score${method}` : "Mean score so far"}
    >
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
          ...Object.entries(summary?.metrics ?? {}).map(([name, metric]): [string, string] => [
            name,
            mean(metric.mean),
          ]),
        ]}
      />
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
            onClick={() => update({ ...limits, ...CLOSED })}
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

function RowsPanel({ run, progress, causes }: Props & { causes: Breakdown["causes"] }) {
  const [url, update] = useUrlState();
  if (!progress) return <Panel title="Scored">{null}</Panel>;
  const { summary, running } = progress;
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
          ["Unscored", count(unscored(summary))],
          [
            "Truncated",
            summary.truncated
              ? `${count(summary.truncated)} (${percent(summary.truncated / (summary.scored + unscored(summary)))})`
              : "0",
          ],
          ["Tokens", summary.total_tokens != null && count(summary.total_tokens)],
          [
            "Cost",
            summary.cost_dollars != null && `$${summary.cost_dollars.toFixed(summary.cost_dollars < 1 ? 4 : 2)}`,
          ],
        ]}
      />
      {causes.length > 0 && (
        <fieldset className="causes" aria-label="Unscored rows by cause">
          {causes.map(({ cause, count: rows }) => (
            <button
              key={cause}
              type="button"
              className="inline"
              title={cause}
              aria-pressed={url.cause === cause}
              onClick={() => update({ cause: url.cause === cause ? "" : cause, ...CLOSED })}
            >
              <strong className="bad num">{count(rows)}</strong>
              <span className="clip">{cause}</span>
            </button>
          ))}
        </fieldset>
      )}
    </Panel>
  );
}

export function RunPanels({ run, progress }: Props) {
  const breakdown = useApi<Breakdown>([`run:${run.experiment_id}`], runPath(run.experiment_id, "/breakdown")).data;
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
      <RowsPanel run={run} progress={progress} causes={breakdown?.causes ?? []} />
    </div>
  );
}
