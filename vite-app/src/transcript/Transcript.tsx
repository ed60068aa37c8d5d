import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useEffect, useRef } from "react";
import { apiQuery, IS_REPORT, useApi } from "../api/client";
import type { RowDetail, RowSummary, RowText } from "../api/types";
import { Segments } from "../components/Controls";
import { Loaded } from "../components/States";
import { callsByReply } from "../lib/calls";
import { asText, plural, shortenFiles } from "../lib/format";
import { prettyJson } from "../lib/transcript";
import { useUrlState } from "../lib/url";
import { Calls } from "./Calls";
import { Fold, Messages } from "./Messages";
import { TokenStrip } from "./TokenStrip";
import { Verdict } from "./Verdict";

const NEAR_THE_END = 60;
const EXTRAS = { final_state: "Final state", agent_output: "The agent's output", refused_requests: "Refused requests" };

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

export function ViewTabs({ detail, paired = false }: { detail?: RowDetail; paired?: boolean }) {
  const [{ view = "" }, update] = useUrlState();
  const calls = detail?.row.execution_metadata?.calls?.length;
  const options = [
    { value: "", label: "Rendered" },
    { value: "plain", label: "Plain" },
    ...(paired ? [{ value: "words", label: "What changed" }] : []),
    ...(calls || paired || view === "calls" ? [{ value: "calls", label: "Calls", count: calls }] : []),
    ...(detail?.has_tokens || view === "tokens" ? [{ value: "tokens", label: "Tokens" }] : []),
    ...(IS_REPORT ? [] : [{ value: "json", label: "JSON" }]),
  ];
  return <Segments label="Show as" value={view} options={options} onChange={(next) => update({ view: next })} />;
}

const withoutFile = (token: string) =>
  token.startsWith('"data:') ? `"${shortenFiles("", token.slice(1, -1))}"` : token;

function Json({ id }: { id: string }) {
  const query = useApi<RowText>([`row:${id}`], `text/${encodeURIComponent(id)}`);
  return <Loaded query={query}>{({ text }) => <pre className="block">{prettyJson(text, withoutFile)}</pre>}</Loaded>;
}

function Conversation({ detail: { row, summary }, plain }: { detail: RowDetail; plain: boolean }) {
  const messages = row.messages ?? [];
  const calls = callsByReply(row.execution_metadata?.calls ?? [], messages);
  return (
    <>
      {row.tools && row.tools.length > 0 && (
        <Fold label={`${plural(row.tools.length, "tool")} offered`}>
          <pre>{asText(row.tools)}</pre>
        </Fold>
      )}
      <Messages messages={messages} calls={calls} plain={plain} waiting={summary.outcome === "running"} />
      {Object.entries(EXTRAS).map(([name, label]) => {
        const value = row.execution_metadata?.extra?.[name];
        return (
          value != null && (
            <Fold key={name} label={label}>
              <pre>{asText(value)}</pre>
            </Fold>
          )
        );
      })}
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
          <Json id={detail.summary.rollout_id} />
        ) : view === "calls" ? (
          <Calls calls={detail.row.execution_metadata?.calls ?? []} messages={detail.row.messages ?? []} />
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
