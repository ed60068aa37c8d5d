import { type ComponentType, lazy, Suspense } from "react";

import { Boundary } from "../components/States";
import { toldApart } from "../lib/labels";

const COLOURS = 8;
const GOLDEN_ANGLE = 137.5;
const LONGEST_NAME = 44;

/** Past the theme's own colours, each new hue falls in the widest gap. */
export const seriesColour = (index: number) =>
  index < COLOURS ? `var(--series-${index})` : `oklch(${index % 2 ? 0.58 : 0.76} 0.15 ${(index * GOLDEN_ANGLE) % 360})`;

export function Legend({ names }: { names: string[] }) {
  return (
    <div className="legend">
      {toldApart(names, LONGEST_NAME).map((name, index) => (
        <span key={index} className="inline" title={names[index]}>
          <span className="dot" style={{ color: seriesColour(index) }} />
          <span className="clip">{name}</span>
        </span>
      ))}
    </div>
  );
}

/** The chart library is as large as the rest of the page, so it loads after the first screen, into a kept space. */
function deferred<Props extends { height: number }>(load: () => Promise<{ default: ComponentType<Props> }>) {
  const Chart = lazy(load);
  return (props: Props) => (
    <div className="chart num" style={{ height: props.height }}>
      <Boundary fallback={<p className="faint">The chart could not be loaded. Reload the page to try again.</p>}>
        <Suspense>
          <Chart {...props} />
        </Suspense>
      </Boundary>
    </div>
  );
}

export const TrendChart = deferred(() => import("./TrendChart"));
export const StepChart = deferred(() => import("./StepChart"));
export const PivotChart = deferred(() => import("./PivotChart"));
export const CostChart = deferred(() => import("./CostChart"));
