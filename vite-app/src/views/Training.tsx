import { ChevronLeft, ChevronRight, Inbox } from "lucide-react";
import { useEffect } from "react";
import { runPath, useApi } from "../api/client";
import { usePaged } from "../api/paged";
import type { Experiment, Group, Step } from "../api/types";
import { StepChart } from "../charts/series";
import { Facts, IconButton, Panel } from "../components/Controls";
import { COLUMNS } from "../components/columns";
import { CLOSED } from "../components/Filters";
import { RowList } from "../components/RowList";
import { Empty, Loaded } from "../components/States";
import { count, mean } from "../lib/format";
import { useKeys } from "../lib/keys";
import { toIndex, useUrlState } from "../lib/url";

const CHART_HEIGHT = 170;

function Groups({ id, step }: { id: string; step: Step }) {
  const path = runPath(id, `/steps/${step.step}`);
  const list = usePaged<Group>(
    { topics: [`run:${id}`], path, params: {}, items: "groups" },
    step.groups,
    toIndex(useUrlState()[0].at),
  );
  return (
    <RowList list={list} columns={COLUMNS.trainingGroups} unfold empty={<Empty icon={Inbox} title="No rollouts" />} />
  );
}

function Steps({ id, steps }: { id: string; steps: Step[] }) {
  const [url, update] = useUrlState();
  // With no step in the address the view follows the latest, except while a transcript is being read.
  const asked = steps.findIndex((step) => step.step === toIndex(url.step));
  const index = asked < 0 ? steps.length - 1 : asked;
  const step = steps[index];
  const choose = (next: number | undefined) => next !== undefined && update({ step: next, ...CLOSED });
  const move = (by: number) => () => choose(steps[index + by]?.step);
  useKeys({ "[": move(-1), "]": move(1) });
  useEffect(() => {
    if (url.row && !url.step) update({ step: step?.step });
  });
  if (!step) {
    return (
      <Empty icon={Inbox} title="No steps yet">
        <p>Each step appears once its rollouts have been scored.</p>
      </Empty>
    );
  }
  if (url.step && asked < 0) {
    return (
      <Empty icon={Inbox} title={`This run has no step ${url.step}`}>
        <button type="button" className="button" onClick={() => update({ step: "", ...CLOSED })}>
          Go to its latest, step {step.step}
        </button>
      </Empty>
    );
  }
  const chart = { height: CHART_HEIGHT, steps, chosen: step.step, onPick: choose };
  return (
    <>
      <div className="panels">
        <Panel title="Reward by step" size="wide" aside={<span className="legend">mean and 95% interval</span>}>
          <StepChart {...chart} measure="reward" />
        </Panel>
        <Panel title="Groups with no variance" aside={<span className="legend">these teach nothing</span>}>
          <StepChart {...chart} measure="flat" />
        </Panel>
      </div>
      <section className="card fill">
        <div className="toolbar stepper">
          <IconButton icon={ChevronLeft} label="Previous step ([)" disabled={index === 0} onClick={move(-1)} />
          <h2 className="num" style={{ minWidth: 56, textAlign: "center" }}>
            Step {step.step}
          </h2>
          <IconButton
            icon={ChevronRight}
            label="Next step (])"
            disabled={index === steps.length - 1}
            onClick={move(1)}
          />
          <input
            type="range"
            aria-label="Step"
            min={0}
            max={steps.length - 1}
            value={index}
            onChange={(event) => choose(steps[event.target.valueAsNumber]?.step)}
          />
          <span className="grow" />
          <Facts
            facts={[
              ["Reward", mean(step.mean)],
              ["No variance", `${count(step.flat_groups)} of ${count(step.groups)} groups`],
              ["Rollouts", count(step.rollouts)],
              ["Unscored", count(step.unscored)],
              ["Truncated", count(step.truncated)],
            ]}
          />
        </div>
        <Groups id={id} step={step} />
      </section>
    </>
  );
}

export function Training({ run: { experiment_id: id } }: { run: Experiment }) {
  const query = useApi<Step[]>([`run:${id}`], runPath(id, "/steps"));
  return <Loaded query={query}>{(steps) => <Steps id={id} steps={steps} />}</Loaded>;
}
