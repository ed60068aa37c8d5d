/** The figures of the standings, written as the terminal writes them. */
import type { Standing } from "../api/types";

export const VERDICTS = { best: "best", worse: "worse", inconclusive: "not shown worse" };

export const fixed = (value: number | null | undefined, places: number, unit = "") =>
  typeof value === "number" ? `${value.toFixed(places)}${unit}` : "-";

export const interval = ({ ci_low, ci_high }: Standing) =>
  ci_low === null ? "" : `[${fixed(ci_low, 3)}, ${fixed(ci_high, 3)}]`;

export const pValue = (p: number | null) => (p === null ? "" : p < 0.001 ? "<0.001" : fixed(p, 3));

export const perThousand = (each: number | null) =>
  each === null ? "-" : `$${fixed(1000 * each, 1000 * each >= 1 ? 2 : 4)}`;

/** What score is drawn against: cost when any is known, and otherwise tokens. */
export function expenseOf(standings: Standing[]) {
  const priced = standings.some((standing) => standing.cost_dollars);
  return {
    name: priced ? "cost" : "tokens",
    unit: priced ? "Dollars for 1,000 rollouts" : "Tokens for a rollout",
    of: ({ cost_dollars: cost, tokens }: Standing) => (!priced ? tokens : cost === null ? null : 1000 * cost),
  };
}
