/** The small, wordless ways of showing a result. */
import { Check, X } from "lucide-react";
import type { Experiment, Progress, RowSummary } from "../api/types";
import { score, toneOf } from "../lib/format";
import { unscored } from "../lib/runs";

const UNSCORED = { error: "Error", invalid: "Invalid", aborted: "Aborted" };

function Running() {
  return (
    <span className="badge accent">
      <span className="dot pulse" />
      Running
    </span>
  );
}

export function ScoreBadge({ value }: { value: number | null }) {
  if (value === null) return <span className="badge muted">Unscored</span>;
  return <span className={`badge score ${toneOf(value)}`}>{score(value)}</span>;
}

export function Result({ row }: { row: RowSummary }) {
  if (row.outcome === "running") return <Running />;
  if (row.outcome === "scored") return <ScoreBadge value={row.score} />;
  return <span className="badge muted">{UNSCORED[row.outcome]}</span>;
}

export function Pips({ rows }: { rows: RowSummary[] }) {
  const labels = rows.map((row) => (row.score === null ? row.outcome : score(row.score)));
  return (
    <span className="pips" role="img" aria-label={labels.join(", ")} title={labels.join(", ")}>
      {rows.map((row) => (
        <span key={row.rollout_id} className={`pip ${row.score === null ? "unscored" : toneOf(row.score)}`} />
      ))}
    </span>
  );
}

export function RunStatus({ run }: { run: Experiment }) {
  if (run.status === "running") return <Running />;
  if (run.status === "aborted") return <span className="badge warn">Aborted</span>;
  if (run.passed == null) return <span className="badge muted">Finished</span>;
  return (
    <span className={run.passed ? "badge good" : "badge bad"}>
      {run.passed ? <Check /> : <X />}
      {run.passed ? "Passed" : "Failed"}
    </span>
  );
}

interface IntervalProps {
  value: number;
  low?: number | null;
  high?: number | null;
  domain: [number, number];
  /** A line to read it against: a threshold, or zero. */
  mark?: number;
  tone?: string;
}

export function Interval({ value, low, high, domain: [from, to], mark, tone = "" }: IntervalProps) {
  const place = (x: number) => 100 * Math.min(1, Math.max(0, (x - from) / (to - from)));
  return (
    <span className={`interval ${tone}`} aria-hidden>
      <span className="track" />
      {low != null && high != null && (
        <span className="range" style={{ left: `${place(low)}%`, width: `${place(high) - place(low)}%` }} />
      )}
      {mark !== undefined && <span className="mark" style={{ left: `${place(mark)}%` }} />}
      <span className="point" style={{ left: `${place(value)}%` }} />
    </span>
  );
}

export const totalOf = (run: Experiment, { summary, running }: Progress) =>
  Math.max(run.total ?? 0, summary.scored + unscored(summary) + running);

export function Meter({ run, progress }: { run: Experiment; progress: Progress }) {
  const total = totalOf(run, progress);
  const parts = { accent: progress.summary.scored, bad: unscored(progress.summary) };
  return (
    <span className="meter" aria-hidden>
      {Object.entries(parts).map(
        ([tone, size]) =>
          size > 0 && <span key={tone} className={tone} style={{ width: `${(100 * size) / total}%` }} />,
      )}
    </span>
  );
}

export const Replaced = () => (
  <span className="badge muted" title="It had no variance, so dynamic sampling trained on another group in its place.">
    Replaced, not trained on
  </span>
);
