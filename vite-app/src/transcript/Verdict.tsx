import { Fragment, type ReactNode } from "react";
import type { RowDetail, RowSummary } from "../api/types";
import { Facts } from "../components/Controls";
import { Replaced, Result, ScoreBadge } from "../components/Marks";
import { count, dollars, duration, score, signed } from "../lib/format";

interface Props {
  detail: RowDetail;
  onSibling: (row: RowSummary) => void;
}

function explain({ summary, row }: RowDetail): [string, ReactNode][] {
  const result = row.evaluation_result;
  const lines: [string, ReactNode][] = [];
  if (summary.cause)
    lines.push([
      "Unscored",
      <span key="cause" className="bad">
        {summary.cause}
      </span>,
    ]);
  if (summary.expected !== null) lines.push(["Expected", summary.expected]);
  if (result?.reason && result.reason !== summary.cause) lines.push(["Reason", result.reason]);
  if (result?.error && result.error !== summary.cause) lines.push(["Error", result.error]);
  for (const [name, metric] of Object.entries(result?.metrics ?? {})) {
    const value = metric.is_score_valid && typeof metric.score === "number" ? metric.score : null;
    lines.push([
      name,
      <Fragment key={name}>
        <ScoreBadge value={value} />

        {metric.reason}
      </Fragment>,
    ]);
  }
  for (const step of result?.step_outputs ?? []) {
    lines.push([
      `Step ${step.step_index}`,
      `reward ${score(step.base_reward)}${step.reason ? ` · ${step.reason}` : ""}`,
    ]);
  }
  return lines;
}

function Siblings({ detail: { summary, siblings }, onSibling }: Props) {
  if (siblings.length < 2) return <Result row={summary} />;
  return (
    <div className="siblings">
      {siblings.map((sibling) => (
        <button
          key={sibling.rollout_id}
          type="button"
          title={sibling.rollout_id}
          aria-pressed={sibling.rollout_id === summary.rollout_id}
          onClick={() => onSibling(sibling)}
        >
          <Result row={sibling} />
        </button>
      ))}
    </div>
  );
}

/** How the rollout was scored and why, above its messages. */
export function Verdict({ detail, onSibling }: Props) {
  const { summary, row, siblings } = detail;
  const usage = row.execution_metadata?.usage;
  const cost = row.execution_metadata?.cost_metrics?.total_cost_dollar;
  return (
    <section className="verdict" aria-label="Result">
      <dl>
        <dt>{siblings.length < 2 ? "Score" : summary.step === null ? "Repeats" : "Group"}</dt>
        <dd className="wrap">
          <Siblings detail={detail} onSibling={onSibling} />
          {summary.truncated && <span className="badge warn">Truncated by {detail.limit}</span>}
          {row.execution_metadata?.training?.replaced && <Replaced />}
          <Facts
            facts={[
              ["Advantage", summary.advantage !== null && signed(summary.advantage)],
              ["Tokens", usage && `${count(usage.prompt_tokens)} in, ${count(usage.completion_tokens)} out`],
              ["Cost", cost != null && dollars(cost)],
              ["Time", summary.duration !== null && duration(summary.duration)],
            ]}
          />
        </dd>
        {explain(detail).map(([label, value], index) => (
          <Fragment key={index}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
      </dl>
    </section>
  );
}
