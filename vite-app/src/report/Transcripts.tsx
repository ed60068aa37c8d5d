import { SearchX } from "lucide-react";
import { use, useMemo } from "react";
import { useListed } from "../api/paged";
import type { RowSummary } from "../api/types";
import { SearchBox, Segments } from "../components/Controls";
import { COLUMNS, type Line, text } from "../components/columns";
import { CLOSED } from "../components/Filters";
import type { Column } from "../components/Grid";
import { RowList } from "../components/RowList";
import { Empty } from "../components/States";
import { plural } from "../lib/format";
import { toldApart } from "../lib/labels";
import { type Params, useUrlState } from "../lib/url";
import { matcher, report, transcripts, wholeFile } from "./data";

const RUNS = report.runs;
const SHORT_NAMES = toldApart(
  RUNS.map(({ name }) => name),
  26,
);
const RUN: Column<Line> = {
  title: "Run",
  width: "190px",
  cell: ({ row }) => text(SHORT_NAMES[RUNS.findIndex(({ run }) => run === row.experiment_id)]),
};
const LISTED = [RUN, ...COLUMNS.everyRun.slice(1).map((column) => ({ ...column, sort: undefined }))];
const SHOWN: [value: string, label: string, holds: (row: RowSummary) => boolean][] = [
  ["", "All", () => true],
  ["failing", "Failing", (row) => row.score !== null && row.score < 1],
  ["unscored", "Unscored", (row) => row.score === null],
  ["truncated", "Truncated", (row) => row.truncated],
];

export function Transcripts() {
  use(wholeFile);
  const [{ q = "", show = "", run = "" }, update] = useUrlState();
  const found = useMemo(
    () =>
      transcripts()
        .filter(matcher(q))
        .map(({ summary }) => summary)
        .filter((row) => !run || row.experiment_id === run),
    [q, run],
  );
  const rows = found.filter(SHOWN.find(([value]) => value === show)?.[2] ?? (() => true));
  const list = useListed(JSON.stringify([q, show, run]), rows);
  const change = (changes: Params) => update({ ...changes, ...CLOSED });
  return (
    <section className="card fill">
      <div className="toolbar">
        <SearchBox label="Search transcripts" value={q} onChange={(next) => change({ q: next })} />
        <Segments
          label="Show"
          value={show}
          options={SHOWN.map(([value, label, holds]) => ({ value, label, count: found.filter(holds).length }))}
          onChange={(next) => change({ show: next })}
        />
        <select aria-label="Run" style={{ width: 220 }} value={run} onChange={(e) => change({ run: e.target.value })}>
          <option value="">Every run</option>
          {RUNS.map((standing, index) => (
            <option key={standing.run} value={standing.run}>
              {SHORT_NAMES[index]}
            </option>
          ))}
        </select>
        <span className="grow" />
        <output className="muted num">{plural(rows.length, "row")}</output>
      </div>
      <RowList
        list={list}
        columns={LISTED}
        empty={<Empty icon={SearchX} title="No transcript in this file matches" />}
      />
    </section>
  );
}
