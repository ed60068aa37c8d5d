/** The columns of a table of rollouts. */
import { ChevronDown, ChevronRight, Scissors } from "lucide-react";
import { Link } from "wouter";
import type { Group, RowSummary } from "../api/types";
import { count, duration, MISSING, mean, score, shortModel, signed } from "../lib/format";
import { gistOf } from "../lib/labels";
import { commonest } from "../lib/lines";
import { runUrl } from "../lib/url";
import type { Column } from "./Grid";
import { Pips, Replaced, Result, ScoreBadge } from "./Marks";

export interface Line {
  group: Group;
  /** The rollout of this line. A group's own line has its first. */
  row: RowSummary;
  /** Set on the line of a group. */
  fold?: { open: boolean; toggle: () => void };
  /** Set on the lines under a group's. */
  member?: number;
}

export const text = (value: string | null | undefined, tone = "", hint = value) => (
  <span className={`clip ${tone}`} title={hint ?? undefined}>
    {value}
  </span>
);

function average(rows: RowSummary[], field: "turns" | "total_tokens" | "duration"): number | null {
  const values = rows.flatMap((row) => row[field] ?? []);
  return values.length ? values.reduce((a, b) => a + b) / values.length : null;
}

function measure(title: string, field: Parameters<typeof average>[1], format: (value: number) => string): Column<Line> {
  const cell = ({ group, row, fold }: Line) => {
    const value = average(fold ? group.rows : [row], field);
    return <span className="muted">{value === null ? MISSING : format(value)}</span>;
  };
  return { title, width: "74px", sort: field, right: true, cell };
}

export function Answer({ rows }: { rows: RowSummary[] }) {
  const answers = rows.flatMap((row) => row.answer || []);
  // A rollout that failed before it could answer has this room for its cause.
  const cause = rows.find((row) => row.cause)?.cause;
  const { text: answer, times, kinds } = commonest(answers);
  return (
    <span className="inline">
      {rows.some((row) => row.truncated) && (
        <Scissors className="warn" role="img">
          <title>Truncated. Its transcript names the limit.</title>
        </Scissors>
      )}
      {answer.trim()
        ? text(answer)
        : cause
          ? text(gistOf(cause), "bad", cause)
          : rows.some((row) => row.turns) && <span className="faint">No text</span>}
      {kinds > 1 ? (
        <span className="sub" title={`${kinds - 1} other answers`}>
          +{kinds - 1}
        </span>
      ) : (
        times > 1 && <span className="sub">×{times}</span>
      )}
    </span>
  );
}

export function GroupScore({ group }: { group: Group }) {
  const [only] = group.rows;
  if (only && group.rows.length === 1) return <Result row={only} />;
  const running = group.rows.find((row) => row.outcome === "running");
  return (
    <span className="inline">
      {group.mean === null && running ? <Result row={running} /> : <ScoreBadge value={group.mean} />}
      <Pips rows={group.rows} />
    </span>
  );
}

function Question({ row, fold, member }: Line) {
  if (member !== undefined)
    return (
      <div className="nested">
        {row.step === null ? "Repeat" : "Rollout"} {member + 1}
      </div>
    );
  return (
    <span className="inline">
      {fold && (
        <button
          type="button"
          className="caret inline"
          aria-expanded={fold.open}
          aria-label="Repeats"
          onClick={fold.toggle}
        >
          {fold.open ? <ChevronDown /> : <ChevronRight />}
        </button>
      )}
      {text(row.question)}
    </span>
  );
}

function Reason({ group, row, fold }: Line) {
  // A group's line explains its worst rollout, which is the one that a reader is looking for.
  const rank = (item: RowSummary) => (item.cause ? -Infinity : (item.score ?? Infinity));
  const shown = fold ? group.rows.reduce((worst, item) => (rank(item) < rank(worst) ? item : worst)) : row;
  return shown.cause ? text(gistOf(shown.cause), "bad", shown.cause) : text(shown.reason, "muted");
}

/** Advantages are usually in standard deviations, and one scale lets groups be compared. */
const FULL_BAR = 2.5;

function Advantage({ group, row, fold }: Line) {
  if (fold && group.replaced) return <Replaced />;
  if (fold) return group.flat && <span className="badge warn">No variance</span>;
  if (row.advantage === null) return <span className="faint">{MISSING}</span>;
  return (
    <span className="inline num">
      <span className="advantage">
        <span
          className={row.advantage > 0 ? "good" : "bad"}
          style={{ width: `${50 * Math.min(1, Math.abs(row.advantage) / FULL_BAR)}%` }}
        />
      </span>
      <span className="right" style={{ width: 46 }}>
        {signed(row.advantage, (value) => mean(value, 2))}
      </span>
    </span>
  );
}

const index: Column<Line> = {
  title: "#",
  width: "70px",
  sort: "index",
  right: true,
  cell: ({ row, member }) =>
    member === undefined && row.row_index !== null && <span className="faint">{row.row_index + 1}</span>,
};
const rowId: Column<Line> = {
  title: "Row id",
  width: "minmax(90px, 0.9fr)",
  cell: ({ row, member }) => member === undefined && text(row.row_id),
};
const run: Column<Line> = {
  title: "Run",
  width: "minmax(200px, 2.6fr)",
  cell: ({ row }) => (
    <Link
      href={runUrl(row.experiment_id)}
      className="link inline"
      title={[row.name, row.model, row.experiment_id].filter(Boolean).join("\n")}
    >
      <span className="clip" style={{ flex: "0 1 auto" }}>
        {row.name}
      </span>{" "}
      <span className="clip faint" style={{ flex: "0 1 auto" }}>
        {row.model && shortModel(row.model)}
      </span>
    </Link>
  ),
};
const step: Column<Line> = { title: "Step", width: "64px", sort: "step", right: true, cell: ({ row }) => row.step };
const result = (width: number): Column<Line> => ({
  title: "Score",
  width: `${width}px`,
  sort: "score",
  cell: ({ group, row, fold }) => (fold ? <GroupScore group={group} /> : <Result row={row} />),
});
const question: Column<Line> = { title: "Question", width: "minmax(160px, 3fr)", sort: "question", cell: Question };
const answer: Column<Line> = {
  title: "Answer",
  width: "minmax(120px, 2.4fr)",
  sort: "answer",
  cell: ({ group, row, fold }) => !fold?.open && <Answer rows={fold ? group.rows : [row]} />,
};
const expected: Column<Line> = {
  title: "Expected",
  width: "minmax(80px, 0.8fr)",
  cell: ({ row, member }) => member === undefined && text(row.expected),
};
const reason: Column<Line> = {
  title: "Reason",
  width: "minmax(100px, 1.8fr)",
  cell: (line) => !line.fold?.open && Reason(line),
};
const advantage: Column<Line> = { title: "Advantage", width: "176px", sort: "advantage", cell: Advantage };
const turns = measure("Turns", "turns", (value) => score(Math.round(value * 10) / 10));
const tokens = measure("Tokens", "total_tokens", (value) => count(Math.round(value)));
const time = measure("Time", "duration", duration);
const unsorted = (column: Column<Line>) => ({ ...column, sort: undefined });

export const COLUMNS = {
  rows: [index, result(96), rowId, question, answer, expected, reason, turns, tokens, time],
  questions: [index, result(150), rowId, unsorted(question), unsorted(answer), expected, reason, turns, tokens, time],
  everyRun: [run, result(96), question, answer, expected, reason, tokens, time],
  trainingRows: [step, result(96), advantage, question, answer, expected, reason, turns, tokens],
  validationGroups: [result(170), question, answer, expected, reason, turns, tokens].map(unsorted),
  trainingGroups: [
    { ...result(170), title: "Reward" },
    advantage,
    question,
    answer,
    expected,
    reason,
    turns,
    tokens,
  ].map(unsorted),
};
