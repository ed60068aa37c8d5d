import { Area, CartesianGrid, ComposedChart, Line, ReferenceLine, Tooltip, XAxis, YAxis } from "recharts";
import type { Step } from "../api/types";
import { count, mean, percent, plural, range } from "../lib/format";
import { AXIS, GRID, roundTicks, SIZE, VALUE_AXIS, valueDomain } from "./axes";

interface Props {
  height: number;
  steps: Step[];
  measure: "reward" | "flat";
  chosen: number;
  onPick: (step: number) => void;
}

const MOST_DOTS = 40;

function Details({ step }: { step: Step | undefined }) {
  if (!step) return null;
  return (
    <div className="tooltip">
      <strong>Step {step.step}</strong>
      <div>
        Reward {mean(step.mean)}{" "}
        {step.ci_low !== null && <span className="muted">{range(step.ci_low, step.ci_high)}</span>}
      </div>
      <div className="muted">
        No variance in {count(step.flat_groups)} of {plural(step.groups, "group")}
      </div>
    </div>
  );
}

export default function StepChart({ steps, measure, chosen, onPick }: Props) {
  const reward = measure === "reward";
  const colour = reward ? "var(--accent)" : "var(--series-2)";
  const data = steps.map((step) => ({
    ...step,
    value: reward ? step.mean : step.flat_groups / step.groups,
    band: reward && step.ci_low !== null ? [step.ci_low, step.ci_high] : null,
  }));
  return (
    <ComposedChart
      {...SIZE}
      data={data}
      style={{ cursor: "pointer" }}
      onClick={({ activeLabel }) => activeLabel != null && onPick(Number(activeLabel))}
    >
      <CartesianGrid {...GRID} />
      <XAxis
        {...AXIS}
        dataKey="step"
        type="number"
        domain={["dataMin", "dataMax"]}
        allowDecimals={false}
        ticks={roundTicks(steps[0]?.step ?? 0, steps.at(-1)?.step ?? 0)}
        height={22}
        padding={{ left: 8 }}
      />
      <YAxis
        {...VALUE_AXIS}
        domain={valueDomain(data.flatMap((point) => [point.value, ...(point.band ?? [])]))}
        {...(reward ? {} : { tickFormatter: percent })}
      />
      <Tooltip
        cursor={{ stroke: "var(--line-strong)" }}
        isAnimationActive={false}
        content={({ payload }) => <Details step={payload[0]?.payload} />}
      />
      <Area dataKey="band" stroke="none" fill={colour} fillOpacity={0.12} activeDot={false} isAnimationActive={false} />
      <ReferenceLine x={chosen} stroke="var(--muted)" strokeDasharray="3 3" />
      <Line
        dataKey="value"
        stroke={colour}
        strokeWidth={1.75}
        dot={steps.length <= MOST_DOTS && { r: 2, fill: colour }}
        activeDot={{ stroke: "var(--card)" }}
        isAnimationActive={false}
      />
    </ComposedChart>
  );
}
