import { ChevronLeft, ChevronRight, Inbox } from "lucide-react";
import { useEffect } from "react";
import { runPath, useApi } from "../api/client";
import { usePaged } from "../api/paged";
import type { Conduct, Experiment, Group, Step } from "../api/types";
import { Facts, IconButton } from "../components/Controls";
import { COLUMNS } from "../components/columns";
import { CLOSED } from "../components/Filters";
import { RowList } from "../components/RowList";
import { Empty, Loaded, Notice } from "../components/States";
import { count, mean } from "../lib/format";
import { useKeys } from "../lib/keys";
import { validates } from "../lib/runs";
import { toIndex, useUrlState } from "../lib/url";
import { Curves } from "./Curves";

function Groups({ run, step }: { run: Experiment; step: Step }) {
  const id = run.experiment_id;
  const list = usePaged<Group>(
    { topics: [`run:${id}`], path: runPath(id, `/steps/${step.step}`), params: {}, items: "groups" },
    step.groups,
    toIndex(useUrlState()[0].at),
  );
  const columns = validates(run) ? COLUMNS.validationGroups : COLUMNS.trainingGroups;
  return <RowList list={list} columns={columns} unfold empty={<Empty icon={Inbox} title="No rollouts" />} />;
}

function Steps({ run, steps }: { run: Experiment; steps: Step[] }) {
  const id = run.experiment_id;
  const conduct = useApi<Conduct[]>([`run:${id}`], runPath(id, "/conduct"));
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
  const replaced = conduct.data?.find((one) => one.step === step.step)?.replaced_groups;
  return (
    <>
      <Curves run={run} steps={steps} conduct={conduct.data ?? []} chosen={step.step} onPick={choose} />
      {conduct.error && <Notice failure>Parts, turns and mistakes are not drawn. {conduct.error.message}</Notice>}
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
              ["No variance", !validates(run) && `${count(step.flat_groups)} of ${count(step.groups)} groups`],
              ["Replaced", replaced !== 0 && replaced !== undefined && count(replaced)],
              ["Rollouts", count(step.rollouts)],
              ["Unscored", count(step.unscored)],
              ["Truncated", count(step.truncated)],
            ]}
          />
        </div>
        <Groups run={run} step={step} />
      </section>
    </>
  );
}

export function Training({ run }: { run: Experiment }) {
  const id = run.experiment_id;
  const query = useApi<Step[]>([`run:${id}`], runPath(id, "/steps"));
  return <Loaded query={query}>{(steps) => <Steps run={run} steps={steps} />}</Loaded>;
}
