import { type ColumnDef, type RowData, tableFeatures, useTable } from "@tanstack/react-table";
import { useVirtualizer } from "@tanstack/react-virtual";
import { ArrowDown, ArrowUp } from "lucide-react";
import { type CSSProperties, type ReactNode, useEffect, useEffectEvent, useMemo, useRef, useState } from "react";
import { count as formatCount } from "../lib/format";

export interface Column<T> {
  title: string;
  /** A CSS grid track. */
  width: string;
  cell: (item: T) => ReactNode;
  /** The server's name for sorting by this column. */
  sort?: string;
  right?: boolean;
  untitled?: boolean;
}

interface GridProps<T> {
  label: string;
  /** When this changes, the list is another one and is shown from its top. */
  identity: string;
  columns: Column<T>[];
  count: number;
  at: (index: number) => T | undefined;
  onRange: (first: number, last: number) => void;
  onPick: (item: T, index: number) => void;
  selected?: number;
  rowHeight?: number;
  /** A column's `sort`, after a minus for descending. */
  sort?: string;
  onSort?: (sort: string | undefined) => void;
}

/** Browsers limit how tall an element can be, so a longer list is scrolled in stretches. */
const STRETCH = 100_000;
const HEADER_HEIGHT = 32;
const features = tableFeatures({});

function Heading<T>({ column, sort, onSort }: { column: Column<T> } & Pick<GridProps<T>, "sort" | "onSort">) {
  const key = column.sort;
  const order = key && sort === key ? "ascending" : key && sort === `-${key}` ? "descending" : undefined;
  const next = order === undefined ? key : order === "ascending" ? `-${key}` : undefined;
  return (
    <th scope="col" className={column.right ? "right" : undefined} aria-sort={order}>
      {key && onSort ? (
        <button type="button" onClick={() => onSort(next)}>
          {column.title}
          {order && (order === "ascending" ? <ArrowUp /> : <ArrowDown />)}
        </button>
      ) : (
        <span className={column.untitled ? "unseen" : undefined}>{column.title}</span>
      )}
    </th>
  );
}

function useWindow<T>({ identity, count, selected, rowHeight = 34, onRange }: GridProps<T>) {
  const scroller = useRef<HTMLDivElement>(null);
  const [wanted, setStart] = useState(0);
  const start = wanted < count ? wanted : 0;
  const virtualizer = useVirtualizer({
    count: Math.min(STRETCH, count - start),
    getScrollElement: () => scroller.current,
    estimateSize: () => rowHeight,
    overscan: 8,
    scrollPaddingEnd: HEADER_HEIGHT,
  });
  const lines = virtualizer.getVirtualItems();
  const first = start + (lines[0]?.index ?? 0);
  const last = start + (lines.at(-1)?.index ?? 0);
  useEffect(() => onRange(first, last));

  const scrollTo = useEffectEvent((index: number) => virtualizer.scrollToIndex(index));
  const target = selected !== undefined && selected < count ? selected : undefined;
  useEffect(() => setStart(0), [identity]);
  useEffect(() => void scrollTo(0), [identity, start]);
  useEffect(() => {
    if (target !== undefined) setStart(target - (target % STRETCH));
  }, [target]);
  // Another stretch has to be drawn before it can be scrolled.
  useEffect(() => {
    if (target !== undefined && target >= start && target < start + STRETCH) scrollTo(target - start);
  }, [target, start]);
  return { scroller, lines, start, setStart, rowHeight, height: virtualizer.getTotalSize() };
}

/** A table that draws only the lines on screen. Sorting and paging are the server's. */
export function Grid<T extends RowData>(props: GridProps<T>) {
  const { label, columns, count, at, onPick, selected, sort, onSort } = props;
  const { scroller, lines, start, setStart, rowHeight, height } = useWindow(props);
  const definitions = useMemo(
    () =>
      columns.map(
        (column): ColumnDef<typeof features, { item: T; index: number }> => ({
          id: column.title,
          cell: ({ row }) => column.cell(row.original.item),
        }),
      ),
    [columns],
  );
  const data = lines.flatMap((line) => {
    const item = at(start + line.index);
    return item ? [{ item, index: start + line.index }] : [];
  });
  const table = useTable({ features, columns: definitions, data, getRowId: ({ index }) => String(index) });
  const rows = table.getRowModel().rowsById;
  const tracks = columns.map((column) => column.width).join(" ");
  const least = `calc(${tracks.match(/\d+px/g)?.join(" + ")} + 12px)`;
  const style = { "--columns": tracks, "--least": least, "--row": `${rowHeight}px` };

  return (
    <>
      <div className="grid" ref={scroller} style={style as CSSProperties}>
        <table aria-label={label} aria-rowcount={count + 1}>
          <thead>
            <tr>
              {columns.map((column) => (
                <Heading key={column.title} column={column} sort={sort} onSort={onSort} />
              ))}
            </tr>
          </thead>
          <tbody style={{ height }}>
            {lines.map((line) => {
              const index = start + line.index;
              const row = rows[index];
              return (
                <tr
                  key={index}
                  aria-rowindex={index + 2}
                  aria-selected={index === selected}
                  aria-busy={!row}
                  style={{ translate: `0 ${line.start}px` }}
                  onClick={(event) => {
                    const control = (event.target as Element).closest("a, button, label");
                    if (row && !control) onPick(row.original.item, index);
                  }}
                >
                  {columns.map((column, position) => {
                    const cell = row?.getAllCells()[position];
                    return (
                      <td key={column.title} className={column.right ? "right" : undefined}>
                        {cell ? <table.FlexRender cell={cell} /> : <span className="bone" />}
                      </td>
                    );
                  })}
                </tr>
              );
            })}
          </tbody>
        </table>
      </div>
      {count > STRETCH && (
        <div className="toolbar grid-foot muted num">
          <button type="button" className="button" disabled={start === 0} onClick={() => setStart(start - STRETCH)}>
            Earlier
          </button>
          {formatCount(start + 1)} to {formatCount(Math.min(count, start + STRETCH))} of {formatCount(count)}
          <button
            type="button"
            className="button"
            disabled={start + STRETCH >= count}
            onClick={() => setStart(start + STRETCH)}
          >
            Later
          </button>
        </div>
      )}
    </>
  );
}
