import { CartesianGrid, ErrorBar, Scatter, ScatterChart, Tooltip, XAxis, YAxis } from "recharts";
import type { Standing } from "../api/types";
import { score } from "../lib/format";
import { expenseOf, fixed, interval } from "../lib/standings";
import { AXIS, arms, GRID, SIZE, VALUE_AXIS } from "./axes";

interface Props {
  height: number;
  standings: Standing[];
  colourOf: (standing: Standing) => string;
}

function Details({ point, unit }: { point: (Standing & { expense: number }) | undefined; unit: string }) {
  if (!point) return null;
  return (
    <div className="tooltip">
      <strong>{point.name}</strong>
      <div>
        {fixed(point.score, 3)} <span className="muted">{interval(point)}</span>
      </div>
      <div className="muted">
        {unit}: {score(point.expense)}
      </div>
    </div>
  );
}

export default function CostChart({ standings, colourOf }: Props) {
  const { of, unit } = expenseOf(standings);
  return (
    <ScatterChart {...SIZE}>
      <CartesianGrid {...GRID} />
      <XAxis
        {...AXIS}
        type="number"
        dataKey="expense"
        domain={[0, "auto"]}
        padding={{ left: 12, right: 12 }}
        height={38}
        tickFormatter={(value: number) => score(value)}
        label={{ value: unit, position: "insideBottom", fill: "var(--muted)" }}
      />
      {/* From 0 to 1, close scores would hide each other. The intervals keep a small gap from looking large. */}
      <YAxis {...VALUE_AXIS} type="number" dataKey="score" domain={["auto", "auto"]} niceTicks="snap125" />
      <Tooltip
        cursor={false}
        isAnimationActive={false}
        content={({ payload }) => <Details point={payload[0]?.payload} unit={unit} />}
      />
      {standings
        .filter((standing) => of(standing) !== null)
        .map((standing) => (
          <Scatter
            key={standing.run}
            data={[
              { ...standing, expense: of(standing), arms: arms(standing.score, standing.ci_low, standing.ci_high) },
            ]}
            fill={colourOf(standing)}
            isAnimationActive={false}
          >
            <ErrorBar dataKey="arms" direction="y" width={3} stroke={colourOf(standing)} isAnimationActive={false} />
          </Scatter>
        ))}
    </ScatterChart>
  );
}
