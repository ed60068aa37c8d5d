import { Maximize2 } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "wouter";
import { IS_REPORT } from "../api/client";
import type { Paged } from "../api/paged";
import type { Group, RowSummary } from "../api/types";
import { OpenRowLabel } from "../labels/LabelBar";
import { useKeys } from "../lib/keys";
import { lineOf, type Place, placeOf } from "../lib/lines";
import { rowUrl, toIndex, useUrlState, withParams } from "../lib/url";
import { rowTitle, Transcript, useRow, ViewTabs } from "../transcript/Transcript";
import type { Line } from "./columns";
import { Drawer } from "./Drawer";
import { CLOSED } from "./Filters";
import { type Column, Grid } from "./Grid";
import { Failure, Loading } from "./States";
import { useUsefulColumns } from "./usefulColumns";

interface Props {
  list: Paged<Group | RowSummary>;
  columns: Column<Line>[];
  /** Whether groups start unfolded, unless their scores are all alike. */
  unfold?: boolean;
  empty: ReactNode;
}

const asGroup = (item: Group | RowSummary): Group =>
  "rows" in item ? item : { mean: item.score, flat: false, replaced: false, rows: [item] };

function RowDrawer({ id, onMove }: { id: string; onMove: (by: 1 | -1) => void }) {
  const [{ view }, update] = useUrlState();
  const detail = useRow(id).data;
  const title = detail && (
    <>
      {rowTitle(detail.summary)}&ensp;<span className="faint mono">{detail.summary.rollout_id}</span>
    </>
  );
  const tools = (
    <>
      <ViewTabs detail={detail} />
      {!IS_REPORT && (
        <Link
          href={withParams(rowUrl(id), { view })}
          className="icon-button"
          aria-label="Open as a page"
          title="Open as a page"
        >
          <Maximize2 />
        </Link>
      )}
    </>
  );
  return (
    <Drawer title={title} tools={tools} onMove={onMove} onClose={() => update(CLOSED)}>
      <Transcript id={id} onSibling={(row) => update({ row: row.rollout_id })} />
      {!IS_REPORT && <OpenRowLabel id={id} />}
    </Drawer>
  );
}

/** Which groups show their rollouts. Their sizes are remembered, since their pages are dropped when out of view. */
function useFolds(list: Props["list"], unfold: boolean) {
  const [state, setState] = useState({ identity: list.identity, sizes: new Map<number, number>() });
  const chosen = state.identity === list.identity ? state.sizes : new Map<number, number>();
  const sizes = new Map(chosen);
  for (const [index, item] of list.loaded) {
    if ("rows" in item && (chosen.get(index) ?? (unfold && !item.flat))) sizes.set(index, item.rows.length);
  }
  if ([...sizes].some(([index, size]) => chosen.get(index) !== size)) setState({ identity: list.identity, sizes });
  const setOpen = (group: number, open: boolean) =>
    setState({ identity: list.identity, sizes: new Map(sizes).set(group, open ? 1 : 0) });
  return { unfolded: new Map([...sizes].filter(([, size]) => size > 0)), setOpen };
}

/** Rollouts, or groups of them, with the transcript of the one that the address names. */
export function RowList({ list, columns, unfold = false, empty }: Props) {
  const [url, update] = useUrlState();
  const { unfolded, setOpen } = useFolds(list, unfold);
  const shown = useUsefulColumns(
    columns,
    list.loaded.flatMap(([, item]) => asGroup(item).rows),
  );
  const [marked, setMarked] = useState<{ identity: string; place: Place }>();
  const mark = (place: Place) => setMarked({ identity: list.identity, place });
  const lineCount = lineOf({ group: list.count }, unfolded);

  function lineAt(line: number): Line | undefined {
    const { group: index, member } = placeOf(line, unfolded);
    const item = list.at(index);
    const group = item && asGroup(item);
    const row = group?.rows[member ?? 0];
    if (!item || !group || !row) return undefined;
    const open = unfolded.has(index);
    const fold = member === undefined && "rows" in item ? { open, toggle: () => setOpen(index, !open) } : undefined;
    return { group, row, member, fold };
  }

  // Live rows may have moved the open one, so `at` is only where to look while its page is not loaded.
  const [found] = list.loaded.flatMap(([group, item]) => {
    const member = asGroup(item).rows.findIndex((row) => row.rollout_id === url.row);
    return member < 0 ? [] : [{ group, member }];
  });
  const at = toIndex(url.at);
  const reading: Place | undefined = url.row ? (found ?? (at === undefined ? undefined : { group: at })) : undefined;
  const place = reading ?? (marked?.identity === list.identity ? marked.place : undefined);

  function open({ group, member = 0 }: Place) {
    const item = list.at(group);
    const rows = item ? asGroup(item).rows : [];
    const row = rows.at(member);
    if (!row) return;
    mark({ group, member: rows.indexOf(row) });
    update({ row: row.rollout_id, at: group }, { push: !url.row });
  }

  function move(by: 1 | -1) {
    if (!url.row) {
      const line = place ? lineOf(place, unfolded) + by : 0;
      if (line >= 0 && line < lineCount) mark(placeOf(line, unfolded));
    } else if (!place) {
      open({ group: list.loaded[0]?.[0] ?? 0 });
    } else {
      const item = list.at(place.group);
      const member = (place.member ?? 0) + by;
      const within = item && asGroup(item).rows[member];
      open(within ? { group: place.group, member } : { group: place.group + by, member: by > 0 ? 0 : -1 });
    }
  }

  useKeys({
    j: () => move(1),
    k: () => move(-1),
    ArrowDown: url.row ? undefined : () => move(1),
    ArrowUp: url.row ? undefined : () => move(-1),
    ArrowRight: place && "rows" in (list.at(place.group) ?? {}) ? () => setOpen(place.group, true) : undefined,
    ArrowLeft: place && (() => setOpen(place.group, false)),
    Enter: place && (() => open(place)),
  });

  return (
    <>
      {list.error ? (
        <Failure error={list.error} />
      ) : list.count === 0 ? (
        list.pending ? (
          <Loading />
        ) : (
          empty
        )
      ) : (
        <Grid
          label="Rows"
          identity={list.identity}
          columns={shown}
          count={lineCount}
          at={lineAt}
          onRange={(first, last) => list.show(placeOf(first, unfolded).group, placeOf(last, unfolded).group)}
          onPick={(_, line) => open(placeOf(line, unfolded))}
          selected={place && lineOf(place, unfolded)}
          sort={url.sort}
          onSort={(sort) => update({ sort, ...CLOSED })}
        />
      )}
      {url.row && <RowDrawer id={url.row} onMove={move} />}
    </>
  );
}
