import { type ComponentType, lazy, Suspense } from "react";

import { Boundary } from "../components/States";

const COLOURS = 8;

export const seriesColour = (index: number) => `var(--series-${index % COLOURS})`;

export function Legend({ names }: { names: string[] }) {
  return (
    <div className="legend">
      {names.map((name, index) => (
        <span key={index} className="inline">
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
