import { useState } from "react";
import type { Call, Message } from "../api/types";
import { Usage } from "../components/Usage";
import { type Branch, branchesOf, conversationOf, ownCalls, roleOf, totalOf } from "../lib/calls";
import { count, dollars, duration, plural, shortModel } from "../lib/format";
import { groupBy } from "../lib/group";
import { Messages } from "./Messages";

interface Props {
  calls: Call[];
  messages: Message[];
}

const endOf = (call: Call) => (call.started_at ?? NaN) + (call.duration_seconds ?? 0);

function gist(reply: Message | undefined): string {
  const tools = reply?.tool_calls?.map((call) => `${call.function.name}()`) ?? [];
  return [typeof reply?.content === "string" ? reply.content.slice(0, 200) : "", ...tools].join(" ").trim();
}

interface BranchProps extends Props {
  branch: Branch;
  title: string;
  /** From the first call's start to the last one's end, in seconds since the epoch. */
  span: [number, number];
}

function BranchView({ branch, title, span: [start, end], calls, messages }: BranchProps) {
  const [open, setOpen] = useState<number>();
  const own = branch.calls.map((index) => ({ index, call: calls[index] as Call }));
  const first = own[0]?.call as Call;
  const share = (seconds: number) => `${(100 * seconds) / (end - start || 1)}%`;
  return (
    <section className="branch" aria-label={title}>
      <header className="inline">
        <h3>{title}</h3>
        <span className={`badge ${roleOf(first) === "policy" ? "accent" : "muted"}`}>{roleOf(first)}</span>
        <span className="muted clip grow" title={first.model ?? undefined}>
          {shortModel(first.model)}
          {branch.from !== undefined && ` · goes on from call ${branch.from + 1}`}
          {first.scoring && " · while scoring"}
        </span>
        <span className="faint num">{plural(own.length, "call")}</span>
      </header>
      {own.map(({ index, call }) => (
        <div key={index}>
          <button
            type="button"
            className="call-line num"
            aria-expanded={open === index}
            title={call.model ?? undefined}
            onClick={() => setOpen(open === index ? undefined : index)}
          >
            <span className="faint">{index + 1}</span>
            <span className="clip">{gist(typeof call.reply === "number" ? messages[call.reply] : call.reply)}</span>
            <span className="span">
              {call.started_at != null && (
                <span style={{ left: share(call.started_at - start), width: share(call.duration_seconds ?? 0) }} />
              )}
            </span>
            <span>{call.cached ? "cached" : duration(call.duration_seconds)}</span>
            <span className="muted">
              {call.usage && `${count(call.usage.prompt_tokens)} in, ${count(call.usage.completion_tokens)} out`}
            </span>
            <span>{dollars(call.cost?.total_cost_dollar)}</span>
          </button>
          {open === index && (
            <div className="transcript">
              <Messages messages={conversationOf(calls, index, messages)} plain={false} />
            </div>
          )}
        </div>
      ))}
    </section>
  );
}

/** Every model call of an episode, in its branch. A call opens to show what was sent and what came back. */
export function Calls({ calls, messages }: Props) {
  if (calls.length === 0) return <p className="faint">No model call was recorded on this row.</p>;
  const timed = calls.filter((call) => call.started_at != null);
  const start = timed.reduce((least, call) => Math.min(least, call.started_at ?? least), Infinity);
  const end = timed.reduce((most, call) => Math.max(most, endOf(call)), start);
  const branches = branchesOf(calls);
  const [, last = -1] = [...ownCalls(calls)].sort(([a], [b]) => b - a)[0] ?? [];
  const roles = [...groupBy(calls, roleOf)].map(([role, own]) => [
    role,
    {
      calls: own.length,
      total_tokens: totalOf(own.map((call) => call.usage?.total_tokens)),
      cost_dollars: totalOf(own.map((call) => call.cost?.total_cost_dollar)),
    },
  ]);
  return (
    <>
      <Usage roles={Object.fromEntries(roles)} />
      {branches.map((branch, index) => (
        <BranchView
          key={index}
          title={`Branch ${index + 1}${branch.calls.includes(last) ? ", the main one" : ""}`}
          {...{ branch, calls, messages }}
          span={[start, end]}
        />
      ))}
    </>
  );
}
