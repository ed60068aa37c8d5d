import { useQuery } from "@tanstack/react-query";
import { Link } from "wouter";
import { apiQuery, runPath, useApi } from "../api/client";
import type { Conduct, Experiment, Step } from "../api/types";
import type { Curve } from "../charts/StepChart";
import { Legend, StepChart } from "../charts/series";
import { Panel } from "../components/Controls";
import { validates } from "../lib/runs";
import { runUrl } from "../lib/url";

interface Props {
  run: Experiment;
  steps: Step[];
  conduct: Conduct[];
  chosen: number;
  onPick: (step: number) => void;
}

const HEIGHTS = { alone: 170, above: 120, below: 90 };
const MOST_PARTS = 12;

const curveOf = <T extends { step: number }>(name: string, steps: T[], of: (step: T) => number | null | undefined) => ({
  name,
  points: steps.map((one) => ({ step: one.step, value: of(one) })),
});

const rewardOf = (name: string, steps: Step[]): Curve => ({
  name,
  points: steps.map(({ step, mean, ci_low, ci_high }) => ({ step, value: mean, low: ci_low, high: ci_high })),
});

const legendOf = (curves: Curve[]) => <Legend names={curves.map(({ name }) => name)} />;

/** Those that have something to say: a task of one turn with no mistakes gets no flat lines. */
function conductPanels(conduct: Conduct[]) {
  const names = [...new Set(conduct.flatMap(({ parts }) => Object.keys(parts)))];
  const parts = names
    .slice(0, MOST_PARTS)
    .map((name) => curveOf(name, conduct, (one) => (Object.hasOwn(one.parts, name) ? one.parts[name] : null)));
  const turns = [curveOf("Turns", conduct, (one) => one.turns)];
  const mistakes = [
    curveOf("Invalid actions", conduct, (one) => one.invalid_actions),
    curveOf("Tool errors", conduct, (one) => one.tool_errors),
  ];
  const passes = (limit: number, curves: Curve[]) =>
    curves.some(({ points }) => points.some(({ value }) => (value ?? 0) > limit));
  const cut = names.length > parts.length ? `, the first ${parts.length} of ${names.length}` : "";
  return [
    parts.length > 0 && { title: `Parts of the reward${cut}`, curves: parts, named: true },
    passes(1, turns) && { title: "Turns of a rollout", curves: turns, unit: "count" as const },
    passes(0, mistakes) && { title: "Mistakes of a rollout", curves: mistakes, unit: "count" as const, named: true },
  ].filter((panel) => panel !== false);
}

function useValidation({ experiment_id: id }: Experiment) {
  const found = useApi<{ runs: Experiment[] }>(["runs"], runPath(id, "/validation")).data?.runs[0]?.experiment_id;
  const query = apiQuery<Step[]>([`run:${found}`], runPath(found ?? "", "/steps"));
  const steps = useQuery({ ...query, enabled: found !== undefined }).data;
  return found !== undefined && steps ? { id: found, steps } : undefined;
}

export function Curves({ run, steps, conduct, chosen, onPick }: Props) {
  const validation = useValidation(run);
  const panels = conductPanels(conduct);
  // Validation has a step 0, at which nothing was trained on.
  const pick = (step: number) => steps.some((one) => one.step === step) && onPick(step);
  const chart = { chosen, onPick: pick, height: panels.length ? HEIGHTS.above : HEIGHTS.alone };
  const rewards = [
    rewardOf(validates(run) ? "Validation" : "Training", steps),
    ...(validation ? [rewardOf("Validation", validation.steps)] : []),
  ];
  const groups = new Map(steps.map((one) => [one.step, one.groups]));
  const flat = [curveOf("No variance", steps, (one) => one.flat_groups / one.groups)];
  if (conduct.some((one) => one.replaced_groups))
    flat.push(curveOf("Replaced", conduct, (one) => one.replaced_groups / (groups.get(one.step) ?? Infinity)));
  const aside = (
    <>
      {validation && legendOf(rewards)}
      {validation && (
        <Link href={runUrl(validation.id)} className="link" style={{ fontSize: 12 }}>
          Open validation
        </Link>
      )}
      <span className="legend" style={validation && { flex: "none" }}>
        mean and 95% interval
      </span>
    </>
  );
  return (
    <>
      <div className="panels">
        <Panel title="Reward by step" size="wide" aside={aside}>
          <StepChart {...chart} curves={rewards} />
        </Panel>
        {!validates(run) && (
          <Panel
            title="Groups with no variance"
            aside={flat.length > 1 ? legendOf(flat) : <span className="legend">these teach nothing</span>}
          >
            <StepChart {...chart} curves={flat} unit="share" />
          </Panel>
        )}
      </div>
      {panels.length > 0 && (
        <div className="panels">
          {panels.map(({ title, curves, unit, named }) => (
            <Panel key={title} title={title} size={named ? "wide" : undefined} aside={named && legendOf(curves)}>
              <StepChart {...chart} height={HEIGHTS.below} curves={curves} unit={unit} />
            </Panel>
          ))}
        </div>
      )}
    </>
  );
}
