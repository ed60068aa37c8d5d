import { score } from "../lib/format";

export const AXIS = { tickLine: false, axisLine: false, tick: { fontSize: 11, fill: "var(--faint)" } };
export const VALUE_AXIS = { ...AXIS, width: "auto", tickFormatter: (value: number) => score(value) } as const;
export const GRID = { vertical: false, stroke: "var(--line-soft)" };
export const MARGIN = { top: 8, right: 12, bottom: 0, left: 0 };
export const SIZE = { responsive: true, width: "100%", height: "100%", margin: MARGIN } as const;

/** From 0 to 1 when every value fits, and otherwise whatever holds them. */
export function valueDomain(values: (number | null | undefined)[]): [number, number] | ["auto", "auto"] {
  return values.every((value) => value == null || (value >= 0 && value <= 1)) ? [0, 1] : ["auto", "auto"];
}

/** An error bar's two arms. */
export const arms = (value: number, low?: number | null, high?: number | null) =>
  low == null || high == null ? undefined : [Math.max(0, value - low), Math.max(0, high - value)];

/** At most ten round whole numbers from `first` to `last`. */
export function roundTicks(first: number, last: number): number[] {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, (last - first) / 10)));
  const gap = [1, 2, 5].map((factor) => factor * unit).find((size) => (last - first) / size < 10) ?? 10 * unit;
  const start = Math.ceil(first / gap);
  return Array.from({ length: Math.floor(last / gap) - start + 1 }, (_, index) => (start + index) * gap);
}
