import type { Cell } from "../api/types";
import { groupBy } from "./group";

type Key = Cell["column"];

/** Text that would read as a number, or as nothing, gets quotes. */
export function keyLabel(key: Key): string {
  if (typeof key !== "string") return key === null ? "(none)" : String(key);
  return /^\s|\s$|^$|^\(none\)$|^".*"$/.test(key) || !Number.isNaN(Number(key)) ? JSON.stringify(key) : key;
}

/** Numbers by size, then text, then the missing value. */
function compareKeys(a: Key, b: Key): number {
  const rank = (key: Key) => (typeof key === "number" ? 0 : key === null ? 2 : 1);
  if (typeof a === "number" && typeof b === "number") return a - b;
  return rank(a) - rank(b) || String(a).localeCompare(String(b), undefined, { numeric: true });
}

export interface Matrix {
  columns: Key[];
  rows: { keys: Key[]; cells: (Cell | undefined)[] }[];
}

export function toMatrix(cells: Cell[]): Matrix {
  const columns = [...new Set(cells.map((cell) => cell.column))].sort(compareKeys);
  const rows = [...groupBy(cells, (cell) => JSON.stringify(cell.row)).values()].map((line) => ({
    keys: line[0]?.row ?? [],
    cells: columns.map((column) => line.find((cell) => cell.column === column)),
  }));
  rows.sort((a, b) => a.keys.map((key, i) => compareKeys(key, b.keys[i] ?? null)).find(Boolean) ?? 0);
  return { columns, rows };
}
