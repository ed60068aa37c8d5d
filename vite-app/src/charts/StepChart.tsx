import { Area, CartesianGrid, ComposedChart, Line, ReferenceLine, Tooltip, XAxis, YAxis } from "recharts";
import { mean, percent, range } from "../lib/format";
import { AXIS, GRID, roundTicks, SIZE, VALUE_AXIS, valueDomain } from "./axes";
import { seriesColour } from "./series";

export interface Curve {
  name: string;
  /** In the order of their steps. A step with no value is a gap in the line, and one that is not listed is not. */
  points: { step: number; value: number | null | undefined; low?: number | null; high?: number | null }[];
}

interface Props {
  height: number;
  curves: Curve[];
  /** `share` is drawn in percent, and `count` from 0 to whatever holds it. */
  unit?: "share" | "count";
  chosen: number;
  onPick: (step: number) => void;
}

type Place = { step: number; points: (Curve["points"][number] | undefined)[] };

const MOST_DOTS = 40;

function Details({ place, curves, unit }: { place: Place | undefined } & Pick<Props, "curves" | "unit">) {
  if (!place) return null;
  return (
    <div className="tooltip">
      <strong>Step {place.step}</strong>
      {place.points.map(
        (point, index) =>
          point?.value != null && (
            <div key={index} className="inline">
              <span className="dot" style={{ color: seriesColour(index) }} />
              <span className="grow muted clip">{curves[index]?.name}</span>
              {unit === "share" ? percent(point.value) : mean(point.value)}
              {point.low != null && <span className="muted">{range(point.low, point.high)}</span>}
            </div>
          ),
      )}
    </div>
  );
}

export default function StepChart({ curves, unit, chosen, onPick }: Props) {
  const byStep = curves.map(({ points }) => new Map(points.map((point) => [point.step, point])));
  const steps = [...new Set(byStep.flatMap((points) => [...points.keys()]))].sort((a, b) => a - b);
  const data = steps.map((step): Place => ({ step, points: byStep.map((points) => points.get(step)) }));
  const values = curves.flatMap(({ points }) => points.flatMap(({ value, low, high }) => [value, low, high]));
  const isSparse = (index: number) => (byStep[index]?.size ?? 0) < steps.length;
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
        ticks={roundTicks(steps[0] ?? 0, steps.at(-1) ?? 0)}
        height={22}
        padding={{ left: 8 }}
      />
      <YAxis
        {...VALUE_AXIS}
        domain={unit === "count" ? [0, "auto"] : valueDomain(values)}
        {...(unit === "share" && { tickFormatter: percent })}
      />
      <Tooltip
        cursor={{ stroke: "var(--line-strong)" }}
        isAnimationActive={false}
        wrapperStyle={{ zIndex: 2 }}
        content={({ label }) => <Details place={data.find(({ step }) => step === label)} curves={curves} unit={unit} />}
      />
      {curves.map(({ name }, index) => (
        <Area
          key={name}
          dataKey={({ points: { [index]: point } }: Place) => (point?.low == null ? null : [point.low, point.high])}
          connectNulls={isSparse(index)}
          stroke="none"
          fill={seriesColour(index)}
          fillOpacity={0.12}
          activeDot={false}
          isAnimationActive={false}
        />
      ))}
      <ReferenceLine x={chosen} stroke="var(--muted)" strokeDasharray="3 3" />
      {curves.map(({ name, points }, index) => (
        <Line
          key={name}
          dataKey={(place: Place) => place.points[index]?.value}
          connectNulls={isSparse(index)}
          stroke={seriesColour(index)}
          strokeWidth={1.75}
          dot={points.length <= MOST_DOTS && { r: 2, fill: seriesColour(index) }}
          activeDot={{ stroke: "var(--card)" }}
          isAnimationActive={false}
        />
      ))}
    </ComposedChart>
  );
}
