import { CartesianGrid, ErrorBar, Scatter, ScatterChart, Tooltip, XAxis, YAxis } from "recharts";
import type { Experiment } from "../api/types";
import { mean, moment, range } from "../lib/format";
import { settingsOf, type trendOf } from "../lib/runs";
import { AXIS, arms, GRID, SIZE, VALUE_AXIS, valueDomain } from "./axes";
import { seriesColour } from "./series";

interface Props {
  height: number;
  series: ReturnType<typeof trendOf>;
  onPick: (run: Experiment) => void;
}

function Details({ run }: { run: Experiment | undefined }) {
  if (!run?.summary) return null;
  const { score, ci_low, ci_high } = run.summary;
  return (
    <div className="tooltip">
      <strong>{mean(score)}</strong> {ci_low != null && <span className="muted">{range(ci_low, ci_high)}</span>}
      <div>{run.model}</div>
      <div className="muted">{[moment(run.created_at), settingsOf(run)].filter(Boolean).join(" · ")}</div>
    </div>
  );
}

/** Runs are evenly spaced in the order they started, since they come in bursts. */
export default function TrendChart({ series, onPick }: Props) {
  const all = series.flatMap(({ runs }) => runs).sort((a, b) => a.position - b.position);
  const domain = valueDomain(all.flatMap(({ run }) => [run.summary?.score, run.summary?.ci_low, run.summary?.ci_high]));
  return (
    <ScatterChart {...SIZE}>
      <CartesianGrid {...GRID} />
      <XAxis
        {...AXIS}
        type="number"
        dataKey="position"
        domain={[-0.5, all.length - 0.5]}
        ticks={all.map(({ position }) => position)}
        minTickGap={40}
        height={22}
        tickFormatter={(position: number) => (all[position] ? moment(all[position].run.created_at) : "")}
      />
      <YAxis {...VALUE_AXIS} type="number" dataKey="score" domain={domain} />
      <Tooltip
        cursor={false}
        isAnimationActive={false}
        content={({ payload }) => <Details run={payload[0]?.payload.run} />}
      />
      {series.map(({ name, runs }, index) => (
        <Scatter
          key={name}
          data={runs.map(({ run, position }) => {
            const score = run.summary?.score ?? 0;
            return { run, position, score, arms: arms(score, run.summary?.ci_low, run.summary?.ci_high) };
          })}
          fill={seriesColour(index)}
          line={{ strokeWidth: 1.5 }}
          cursor="pointer"
          isAnimationActive={false}
          onClick={(point) => onPick(point.payload.run)}
        >
          <ErrorBar
            dataKey="arms"
            direction="y"
            width={3}
            strokeWidth={1.25}
            stroke={seriesColour(index)}
            strokeOpacity={0.55}
            isAnimationActive={false}
          />
        </Scatter>
      ))}
    </ScatterChart>
  );
}
