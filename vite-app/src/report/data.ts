/** What `ep report` wrote into the file. */
import type { RowDetail, Standings } from "../api/types";

const read = (id: string) => JSON.parse(document.getElementById(id)?.textContent ?? "null");

interface Report {
  title: string;
  written_at: string;
  runs: { run: string; name: string }[];
  standings: Standings;
  notes: string[];
}

export const report: Report = read("report");

/** The page starts while the rest of the file is still being read. */
export const wholeFile = new Promise<unknown>((done) =>
  document.readyState === "loading" ? addEventListener("DOMContentLoaded", done) : done(null),
);

let details: RowDetail[] | undefined;

/** They are most of the file, and the first screen needs none of them. Wait for `wholeFile`. */
export function transcripts(): RowDetail[] {
  details ??= read("transcripts") as RowDetail[];
  return details;
}

const stringsOf = (value: unknown): string[] =>
  typeof value === "string" ? [value] : Object.values((typeof value === "object" && value) || {}).flatMap(stringsOf);

const texts = new WeakMap<RowDetail, string>();

function searchedText(detail: RowDetail): string {
  const { summary, row } = detail;
  const known = texts.get(detail);
  if (known !== undefined) return known;
  const calls = (row.execution_metadata?.calls ?? []).flatMap((call) => [...(call.new_messages ?? []), call.reply]);
  const said = [...(row.messages ?? []), ...calls].map(
    (message) =>
      typeof message === "object" && [
        message.content,
        message.reasoning_content,
        message.tool_calls?.map((call) => call.function),
      ],
  );
  const parts = [said, row.evaluation_result, summary.expected, summary.cause, summary.row_id];
  const text = stringsOf(parts).join("\n").toLowerCase();
  texts.set(detail, text);
  return text;
}

/** Whether a transcript has every word, or "quoted phrase", of a search. */
export function matcher(search: string): (detail: RowDetail) => boolean {
  const terms = [...search.toLowerCase().matchAll(/"([^"]*)"|(\S+)/g)].map((term) => term[1] ?? term[0]);
  return (detail) => terms.every((term) => searchedText(detail).includes(term));
}
