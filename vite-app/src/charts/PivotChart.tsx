import { Bar, BarChart, CartesianGrid, ErrorBar, Tooltip, XAxis, YAxis } from "recharts";
import { score } from "../lib/format";
import { toldApart } from "../lib/labels";
import { keyLabel, type Matrix } from "../lib/pivot";
import { AXIS, arms, GRID, SIZE, VALUE_AXIS, valueDomain } from "./axes";
import { seriesColour } from "./series";

type Row = Matrix["rows"][number];

const LONGEST_LABEL = 28;
const label = (row: Row) => row.keys.map(keyLabel).join(" · ") || "All rows";

function Details({ row, columns }: { row: Row | undefined; columns: Matrix["columns"] }) {
  if (!row) return null;
  return (
    <div className="tooltip">
      <strong>{label(row)}</strong>
      {row.cells.map(
        (cell, index) =>
          cell && (
            <div key={index} className="inline">
              <span className="dot" style={{ color: seriesColour(index) }} />
              <span className="grow muted">{columns.length > 1 && keyLabel(cell.column)}</span>
              {score(cell.value)}
            </div>
          ),
      )}
    </div>
  );
}

export default function PivotChart({ matrix: { rows, columns } }: { height: number; matrix: Matrix }) {
  const values = rows.flatMap((row) => row.cells.flatMap((cell) => [cell?.value, cell?.ci_low, cell?.ci_high]));
  // A bar's length is its value, so the axis always holds zero.
  const positive = values.every((value) => value == null || value >= 0);
  const domain = positive ? [0, valueDomain(values)[1]] : ["auto", (highest: number) => Math.max(0, highest)];
  const ticks = toldApart(rows.map(label), LONGEST_LABEL);
  return (
    <BarChart {...SIZE} data={rows} maxBarSize={56} barGap={3}>
      <CartesianGrid
        {...GRID}
        vertical={columns.length > 1}
        verticalCoordinatesGenerator={({ offset }) =>
          rows.map((_, index) => offset.left + (offset.width * (index + 1)) / rows.length)
        }
      />
      <XAxis {...AXIS} dataKey={(row: Row) => ticks[rows.indexOf(row)] ?? label(row)} height={24} />
      <YAxis {...VALUE_AXIS} domain={domain as [number, number]} />
      <Tooltip
        cursor={{ fill: "var(--hover)" }}
        isAnimationActive={false}
        content={({ payload }) => <Details row={payload[0]?.payload} columns={columns} />}
      />
      {columns.map((column, index) => (
        <Bar
          key={JSON.stringify(column)}
          dataKey={(row: Row) => row.cells[index]?.value}
          fill={seriesColour(index)}
          fillOpacity={0.75}
          // A sliver tells 0 from no value.
          minPointSize={(_, place) => (rows[place]?.cells[index]?.value == null ? 0 : 3)}
          radius={[3, 3, 0, 0]}
          isAnimationActive={false}
        >
          <ErrorBar
            dataKey={({ cells: { [index]: cell } }: Row) =>
              cell?.value == null ? undefined : arms(cell.value, cell.ci_low, cell.ci_high)
            }
            width={3}
            strokeWidth={1.25}
            stroke="var(--text)"
            strokeOpacity={0.6}
            isAnimationActive={false}
          />
        </Bar>
      ))}
    </BarChart>
  );
}
