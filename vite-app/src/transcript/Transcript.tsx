import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useEffect, useRef } from "react";
import { apiQuery } from "../api/client";
import type { RowDetail, RowSummary } from "../api/types";
import { Segments } from "../components/Controls";
import { Loaded } from "../components/States";
import { asText, plural } from "../lib/format";
import { useUrlState } from "../lib/url";
import { Fold, Messages } from "./Messages";
import { TokenStrip } from "./TokenStrip";
import { Verdict } from "./Verdict";

const NEAR_THE_END = 60;

/** The previous row stays until the next has come, so that stepping through rows does not flicker. */
export const useRow = (id: string) =>
  useQuery({
    ...apiQuery<RowDetail>([`row:${id}`], `rows/${encodeURIComponent(id)}`),
    placeholderData: keepPreviousData,
  });

export function rowTitle(row: RowSummary): string {
  if (row.step !== null) return `Step ${row.step}`;
  return row.row_index === null ? "Rollout" : `Question ${row.row_index + 1}`;
}

export function ViewTabs({ tokens }: { tokens: boolean }) {
  const [{ view = "" }, update] = useUrlState();
  const options = [
    { value: "", label: "Rendered" },
    { value: "plain", label: "Plain" },
    ...(tokens || view === "tokens" ? [{ value: "tokens", label: "Tokens" }] : []),
    { value: "json", label: "JSON" },
  ];
  return <Segments label="Show as" value={view} options={options} onChange={(next) => update({ view: next })} />;
}

function Conversation({ detail: { row, summary }, plain }: { detail: RowDetail; plain: boolean }) {
  return (
    <>
      {row.tools && row.tools.length > 0 && (
        <Fold label={`${plural(row.tools.length, "tool")} offered`}>
          <pre>{asText(row.tools)}</pre>
        </Fold>
      )}
      <Messages messages={row.messages ?? []} plain={plain} />
      {summary.outcome === "running" && (
        <div className="inline muted" role="status">
          <span className="dot pulse" /> Still running. Turns appear as they finish.
        </div>
      )}
    </>
  );
}

interface Props {
  id: string;
  onSibling: (row: RowSummary) => void;
}

function Reader({ detail, onSibling }: { detail: RowDetail } & Pick<Props, "onSibling">) {
  const [{ view }] = useUrlState();
  const scroller = useRef<HTMLDivElement>(null);
  const following = useRef(false);
  const length = detail.row.messages?.length;
  // So that the arrow keys and the space bar scroll it.
  useEffect(() => scroller.current?.focus({ preventScroll: true }), []);
  // A reader who has scrolled to the end of a growing transcript stays at its end.
  useEffect(() => {
    if (length && following.current) scroller.current?.scrollTo({ top: scroller.current.scrollHeight });
  }, [length]);
  return (
    <div
      className="scroll"
      ref={scroller}
      tabIndex={-1}
      onScroll={({ currentTarget: box }) => {
        following.current = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_THE_END;
      }}
    >
      <div className="transcript">
        <Verdict detail={detail} onSibling={onSibling} />
        {view === "json" ? (
          <pre className="block">{asText(detail.row)}</pre>
        ) : view === "tokens" ? (
          <TokenStrip id={detail.summary.rollout_id} />
        ) : (
          <Conversation detail={detail} plain={view === "plain"} />
        )}
      </div>
    </div>
  );
}

export function Transcript({ id, onSibling }: Props) {
  return (
    <Loaded query={useRow(id)}>
      {(detail) => <Reader key={detail.summary.rollout_id} detail={detail} onSibling={onSibling} />}
    </Loaded>
  );
}
