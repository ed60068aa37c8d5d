import type { Message, ToolCall } from "../api/types";

export interface Turn {
  message: Message;
  /** An environment wrote it, in reply to an action. */
  observed: boolean;
  calls: { call: ToolCall; result?: Message }[];
}

/** Messages as they are shown: each tool result moves beside the call that asked for it. */
export function toTurns(messages: Message[]): Turn[] {
  const turns: Turn[] = [];
  for (const message of messages) {
    // Some servers use the same ids in every turn, so only the latest turn's calls can be meant.
    const waiting = turns.at(-1)?.calls.find(({ call, result }) => !result && call.id === message.tool_call_id);
    if (message.role === "tool" && waiting) {
      waiting.result = message;
    } else {
      const legacy = message.function_call ? [{ type: "function" as const, function: message.function_call }] : [];
      const observed = message.role === "user" && turns.at(-1)?.message.control_plane_step?.observation != null;
      turns.push({ message, observed, calls: (message.tool_calls ?? legacy).map((call) => ({ call })) });
    }
  }
  return turns;
}

/** Reasoning that a server left in the content, between think tags. It may have been cut off. */
export function splitReasoning(text: string): { reasoning: string | undefined; answer: string } {
  const match = /^\s*<think>([\s\S]*?)(?:<\/think>\s*|$)/.exec(text);
  return { reasoning: match?.[1]?.trim(), answer: text.slice(match?.[0].length ?? 0) };
}

/** JSON with indentation, or the text as it is. Numbers keep their spelling, which parsing would round. */
export function prettyJson(text: string): string {
  try {
    const value = JSON.parse(text);
    const numbers = text.replace(/"(?:[^"\\]|\\.)*"/g, "").match(/-?\d[\d.eE+-]*/g) ?? [];
    return numbers.every((number) => String(Number(number)) === number) ? JSON.stringify(value, null, 2) : text;
  } catch {
    return text;
  }
}

/** From 0 for a token that the model was sure of, to 1 for one that it gave under 1%. */
export const surprise = (logprob: number | string | null) => Math.min(1, -Number(logprob ?? 0) / Math.log(100));
