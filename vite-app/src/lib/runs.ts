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

/** What sets a case apart from the others of its eval, besides its model. */
export function caseOf({ fingerprint: marks = {} }: Experiment): string {
  const parts = [marks._dataset, marks.variant, marks.evaluation_test_kwargs];
  return parts.filter((part) => part && part !== "{}").join(" · ");
}

/** The id of the training run whose validation rollouts this run holds. */
export const validates = (run: Experiment) => run.fingerprint?._validates;

export const modelOf = (run: Experiment) => run.fingerprint?._label ?? shortModel(run.model);

export const describeRun = (run: Experiment) => [modelOf(run), caseOf(run)].filter(Boolean).join(" · ");

type Series = { name: string; runs: { run: Experiment; position: number }[] };

const slotOf = (run: Experiment) => run.fingerprint?._slot ?? "";

/** Cases that ran together are no trend, even when nothing that was recorded names them. */
function splitTwins({ name, runs }: Series): Series[] {
  const together = [...groupBy(runs, ({ run }) => run.invocation_id).values()];
  if (together.every((points) => new Set(points.map(({ run }) => slotOf(run))).size === 1)) return [{ name, runs }];
  const cases = [...groupBy(runs, ({ run }) => slotOf(run)).values()];
  const settings = cases.map((points) => settingsOf((points.at(-1) as Series["runs"][0]).run));
  const named = new Set(settings).size === cases.length;
  return cases.map((points, i) => ({ name: `${name} · ${(named && settings[i]) || `case ${i + 1}`}`, runs: points }));
}

/** Finished evals with a score, oldest first, in one series for each model and case. */
export function trendOf(runs: Experiment[]): Series[] {
  const scored = runs
    .filter((run) => run.kind === "eval" && run.status === "finished" && typeof run.summary?.score === "number")
    .sort((a, b) => Date.parse(a.created_at) - Date.parse(b.created_at))
    .map((run, position) => ({ run, position }));
  const byCase = [...groupBy(scored, ({ run }) => `${run.model} ${describeRun(run)}`).values()];
  const firsts = byCase.map((points) => points[0]?.run as Experiment);
  const ambiguous = new Set(firsts.map(describeRun)).size < firsts.length;
  const nameOf = (run: Experiment) =>
    ambiguous ? [run.model, caseOf(run)].filter(Boolean).join(" · ") : describeRun(run);
  return byCase.flatMap((points, index) => splitTwins({ name: nameOf(firsts[index] as Experiment), runs: points }));
}
