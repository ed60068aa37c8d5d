import type { Experiment, Summary } from "../api/types";
import { shortModel } from "./format";
import { groupBy } from "./group";

export const unscored = (summary: Summary) => summary.errors + summary.invalid + summary.aborted;

const HIDDEN_PARAMS = ["model", "api_key", "base_url", "api_base", "headers", "extra_headers"];

/** The sampling settings that tell two runs of one model apart. */
export function settingsOf(run: Experiment): string {
  const shown = Object.entries(run.completion_params ?? {}).filter(
    ([key, value]) => !HIDDEN_PARAMS.includes(key) && value != null,
  );
  return shown.map(([key, value]) => `${key} ${typeof value === "string" ? value : JSON.stringify(value)}`).join(" · ");
}

/** Finished evals with a score, oldest first, in one series per model. */
export function trendOf(runs: Experiment[]): { name: string; runs: { run: Experiment; position: number }[] }[] {
  const scored = runs
    .filter((run) => run.kind === "eval" && run.status === "finished" && typeof run.summary?.score === "number")
    .sort((a, b) => Date.parse(a.created_at) - Date.parse(b.created_at))
    .map((run, position) => ({ run, position }));
  const byModel = [...groupBy(scored, ({ run }) => run.model)];
  const ambiguous = new Set(byModel.map(([model]) => shortModel(model))).size < byModel.length;
  return byModel.map(([model, points]) => ({ name: (ambiguous && model) || shortModel(model), runs: points }));
}
