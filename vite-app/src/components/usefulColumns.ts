import { useMemo, useState } from "react";
import type { RowSummary } from "../api/types";
import type { Column } from "./Grid";

const distinct = (values: unknown[]) => new Set(values).size;

/** Columns that take up room only once the rows give them something to say. */
const OPTIONAL: Record<string, (rows: RowSummary[]) => boolean> = {
  // An environment often opens every episode with the same words.
  "Row id": (rows) => 2 * distinct(rows.map((row) => row.question)) <= distinct(rows.map((row) => row.row_id)),
  Expected: (rows) => rows.some((row) => row.expected),
  Reason: (rows) => rows.some((row) => row.reason ?? row.cause),
  Turns: (rows) => rows.some((row) => (row.turns ?? 0) > 1),
  Tokens: (rows) => rows.some((row) => row.total_tokens !== null),
  Time: (rows) => rows.some((row) => row.duration !== null),
};

/** A column that has appeared stays, so that the table does not shift while it is scrolled. */
export function useUsefulColumns<T>(columns: Column<T>[], rows: RowSummary[]): Column<T>[] {
  const [useful, setUseful] = useState<string[]>([]);
  const fresh = Object.keys(OPTIONAL).filter(
    (title) => rows.length && !useful.includes(title) && OPTIONAL[title]?.(rows),
  );
  if (fresh.length > 0) setUseful([...useful, ...fresh]);
  return useMemo(() => columns.filter(({ title }) => !OPTIONAL[title] || useful.includes(title)), [columns, useful]);
}
