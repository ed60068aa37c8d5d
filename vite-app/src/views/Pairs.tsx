import { Equal } from "lucide-react";
import { useState } from "react";
import type { Topics } from "../api/client";
import { usePaged } from "../api/paged";
import type { Comparison, Experiment, Pair } from "../api/types";
import { Segments } from "../components/Controls";
import { Answer, GroupScore, text } from "../components/columns";
import { Drawer } from "../components/Drawer";
import { type Column, Grid } from "../components/Grid";
import { Empty, Failure } from "../components/States";
import { useUsefulColumns } from "../components/usefulColumns";
import { MISSING, score, signed } from "../lib/format";
import { useKeys } from "../lib/keys";
import { describeRun } from "../lib/runs";
import { toIndex, useUrlState } from "../lib/url";
import { Differences } from "../transcript/Differences";
import { Transcript, ViewTabs } from "../transcript/Transcript";

const change = ({ a, b }: Pair) => (a.mean === null || b.mean === null ? NaN : b.mean - a.mean);
const CLOSED = { a: undefined, b: undefined, at: undefined };

const COLUMNS: Column<Pair>[] = [
  {
    title: "Change",
    width: "76px",
    right: true,
    cell: (pair) => (
      <strong className={change(pair) > 0 ? "good" : change(pair) < 0 ? "bad" : "faint"}>
        {Number.isNaN(change(pair)) ? MISSING : signed(change(pair), score)}
      </strong>
    ),
  },
  { title: "Row id", width: "minmax(90px, 0.9fr)", cell: (pair) => text(pair.row_id) },
  { title: "Question", width: "minmax(160px, 3fr)", cell: (pair) => text(pair.a.rows[0]?.question) },
  { title: "Expected", width: "minmax(80px, 0.8fr)", cell: (pair) => text(pair.a.rows[0]?.expected) },
  { title: "Score A", width: "124px", cell: (pair) => <GroupScore group={pair.a} /> },
  { title: "Answer A", width: "minmax(120px, 2fr)", cell: (pair) => <Answer rows={pair.a.rows} /> },
  { title: "Score B", width: "124px", cell: (pair) => <GroupScore group={pair.b} /> },
  { title: "Answer B", width: "minmax(120px, 2fr)", cell: (pair) => <Answer rows={pair.b.rows} /> },
];

/** Of several repeats, the ones that show the change: the best of the better side and the worst of the other. */
function telling(pair: Pair, side: "a" | "b"): string | undefined {
  const direction = change(pair) > 0 === (side === "b") ? -1 : 1;
  const scored = pair[side].rows.filter((row) => row.score !== null);
  const [first = pair[side].rows[0]] = scored.toSorted((x, y) => direction * ((x.score ?? 0) - (y.score ?? 0)));
  return first?.rollout_id;
}

/** The questions that two runs share, largest change first, and their transcripts side by side. */
export function Pairs({ comparison, path, topics }: { comparison: Comparison; path: string; topics: Topics }) {
  const [url, update] = useUrlState();
  const { improved, regressed, questions, broke, mended } = comparison;
  const options = [
    ...(broke ? [{ value: "broke", label: "Failed in B", count: broke }] : []),
    { value: "regressed", label: "Regressed", count: regressed },
    { value: "improved", label: "Improved", count: improved },
    { value: "unchanged", label: "Unchanged", count: questions - improved - regressed },
    ...(mended ? [{ value: "mended", label: "Failed in A", count: mended }] : []),
  ];
  const shown = options.find(({ value }) => value === url.show) ?? options.find(({ count }) => count > 0);
  const list = usePaged<Pair>(
    { topics, path, params: { show: shown?.value }, items: "pairs" },
    shown?.count,
    toIndex(url.at),
  );
  const columns = useUsefulColumns(
    COLUMNS,
    list.loaded.flatMap(([, pair]) => pair.a.rows),
  );
  const [marked, setMarked] = useState<number>();
  const line = toIndex(url.at) ?? marked;
  const reading = Boolean(url.a && url.b);

  function open(index: number) {
    const pair = list.at(index);
    if (!pair) return;
    setMarked(index);
    update({ show: shown?.value, at: index, a: telling(pair, "a"), b: telling(pair, "b") }, { push: !reading });
  }
  const move = (by: number) => (reading ? open : setMarked)(Math.min(list.count - 1, Math.max(0, (line ?? -1) + by)));
  useKeys({
    j: () => move(1),
    k: () => move(-1),
    ArrowDown: reading ? undefined : () => move(1),
    ArrowUp: reading ? undefined : () => move(-1),
    Enter: line === undefined ? undefined : () => open(line),
  });

  return (
    <section className="card fill">
      <div className="toolbar">
        <Segments
          label="Questions"
          value={shown?.value ?? ""}
          options={options}
          onChange={(show) => {
            setMarked(undefined);
            update({ show, ...CLOSED });
          }}
        />
      </div>
      {list.error ? (
        <Failure error={list.error} />
      ) : list.count === 0 ? (
        <Empty icon={Equal} title={`No ${shown?.value} questions`} />
      ) : (
        <Grid
          label="Questions"
          identity={list.identity}
          columns={columns}
          count={list.count}
          at={list.at}
          onRange={list.show}
          onPick={(_, index) => open(index)}
          selected={line}
        />
      )}
      {reading && (
        <Drawer
          wide
          title={line === undefined ? "Side by side" : `${shown?.label} ${line + 1} of ${list.count}`}
          tools={<ViewTabs paired />}
          onMove={move}
          onClose={() => update(CLOSED)}
        >
          {url.view === "words" ? (
            <Differences a={url.a ?? ""} b={url.b ?? ""} />
          ) : (
            <div className="sides">
              {(["a", "b"] as const).map((side) => (
                <section key={side} aria-label={`Run ${side.toUpperCase()}`}>
                  <header className="clip">
                    <strong>{side.toUpperCase()}</strong>&ensp;{describeRun(comparison[side] as Experiment)}&ensp;
                    <span className="faint">{comparison[side].experiment_id}</span>
                  </header>
                  <Transcript id={url[side] ?? ""} onSibling={(row) => update({ [side]: row.rollout_id })} />
                </section>
              ))}
            </div>
          )}
        </Drawer>
      )}
    </section>
  );
}
