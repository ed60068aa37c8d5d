/** A row's model calls. Each holds only its new messages, and a number among them points into the row's. */
import type { Call, Message } from "../api/types";

export interface Branch {
  /** Indices of its calls, in order. */
  calls: number[];
  /** The call of another branch that it goes on from. */
  from?: number;
}

/** Chains of calls, in which each continues the conversation of the one before. */
export function branchesOf(calls: Call[]): Branch[] {
  const branches: Branch[] = [];
  const endingAt = new Map<number | undefined, Branch>();
  calls.forEach((call, index) => {
    const from = call.parent ?? undefined;
    let branch = endingAt.get(from);
    endingAt.delete(from);
    if (!branch) {
      branch = { calls: [], from };
      branches.push(branch);
    }
    branch.calls.push(index);
    endingAt.set(index, branch);
  });
  return branches;
}

/** A call's request, and then its reply. */
export function conversationOf(calls: Call[], index: number, messages: Message[]): Message[] {
  const pieces: (Message | number)[][] = [];
  let wanted = Infinity;
  for (let call = calls[index]; call && wanted > 0; call = calls[call.shares ?? -1]) {
    const reused = call.reused ?? 0;
    pieces.push([...(call.new_messages ?? []), call.reply].slice(0, Math.max(0, wanted - reused)));
    wanted = Math.min(wanted, reused);
  }
  return pieces
    .reverse()
    .flat()
    .flatMap((message) => (typeof message === "number" ? (messages[message] ?? []) : message));
}

export const roleOf = (call: Call) => (call.discarded ? "discarded" : (call.role ?? "policy"));

/** One unknown part makes a total unknown. */
export const totalOf = (parts: (number | null | undefined)[]) =>
  parts.reduce<number | null>((sum, part) => (sum === null || part == null ? null : sum + part), 0);

/** The indices of the calls that the row's own replies came from, by the place of the reply. */
export function ownCalls(calls: Call[]): Map<number, number> {
  // A sub-agent may happen to give the same reply, but not to the same request.
  const fits = (call: Call) => Number((call.new_messages ?? []).every((message) => typeof message === "number"));
  const own = [...calls.entries()].filter(([, call]) => roleOf(call) === "policy" && !call.scoring);
  own.sort(([, a], [, b]) => fits(a) - fits(b));
  return new Map(own.flatMap(([index, call]) => (typeof call.reply === "number" ? [[call.reply, index]] : [])));
}

export const callsByReply = (calls: Call[], messages: Message[]) =>
  new Map([...ownCalls(calls)].map(([place, index]) => [messages[place], calls[index]]));
