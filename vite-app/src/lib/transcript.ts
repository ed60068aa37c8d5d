import type { Message, ToolCall } from "../api/types";

export interface Turn {
  message: Message;
  /** An environment wrote it, in reply to an action. */
  observed: boolean;
  calls: { call: ToolCall; result?: Message }[];
}

/** Messages as they are shown: each tool result moves beside the call that asked for it, unless `asStored`. */
export function toTurns(messages: Message[], asStored = false): Turn[] {
  const turns: Turn[] = [];
  for (const message of messages) {
    // Some servers use the same ids in every turn, so only the latest turn's calls can be meant.
    const waiting = turns.at(-1)?.calls.find(({ call, result }) => !result && call.id === message.tool_call_id);
    if (message.role === "tool" && waiting && !asStored) {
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

type Fields = Record<string, unknown>;
export const fieldsOf = (value: unknown) => (value && typeof value === "object" ? (value as Fields) : {});

export type Shown =
  | { kind: "text" | "thinking"; text: string }
  | { kind: "image"; url: unknown }
  | { kind: "other"; name: string; value: unknown };

const PART_NAMES = new Map([
  ["input_image", "Image"],
  ["input_audio", "Audio"],
  ["audio_url", "Audio"],
  ["file", "File"],
  ["input_file", "File"],
  ["document", "File"],
  ["video_url", "Video"],
  ["redacted_thinking", "Redacted thinking"],
]);

/** What a part of a message's content is. One that we do not know goes by its type. */
export function readPart(value: unknown): Shown {
  const part = fieldsOf(value);
  const type = String(part.type);
  if (["text", "input_text", "output_text"].includes(type) && typeof part.text === "string") {
    return { kind: "text", text: part.text };
  }
  if (type === "image_url") return { kind: "image", url: fieldsOf(part.image_url).url };
  const thought = Array.isArray(part.thinking) ? part.thinking.map((p) => fieldsOf(p).text).join("") : part.thinking;
  if (type === "thinking" && typeof thought === "string" && thought) return { kind: "thinking", text: thought };
  const file = fieldsOf(part.file).filename ?? part.filename;
  const name = PART_NAMES.get(type) ?? type;
  return { kind: "other", name: typeof file === "string" ? `${name} · ${file}` : name, value };
}

const KNOWN_FIELDS = new Set([
  "role",
  "content",
  "reasoning_content",
  "name",
  "tool_call_id",
  "tool_calls",
  "function_call",
  "control_plane_step",
  "weight",
  "logprobs",
]);

/** What a dataset or a provider added to a message, such as audio or signed reasoning. */
export function otherFields(message: Message): Fields {
  const { ep_native: native, ...given } = fieldsOf(message);
  const { fields, parts } = fieldsOf(native);
  const own = Object.entries(given).filter(([name]) => !KNOWN_FIELDS.has(name));
  const all = [...own, ...Object.entries({ ...fieldsOf(fields), ...(parts ? { parts } : {}) })];
  return Object.fromEntries(all.filter(([, value]) => value != null));
}

const LONGEST_VALUE = 2000;

/** JSON to read, with the ends of very long strings left off, since a file or a sound can take megabytes. */
export function briefJson(value: unknown): string {
  const clip = (_: string, item: unknown) =>
    typeof item === "string" && item.length > LONGEST_VALUE
      ? `${item.slice(0, LONGEST_VALUE)}… (${item.length - LONGEST_VALUE} more characters)`
      : item;
  return JSON.stringify(value, clip, 2);
}

const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;
const DEEPEST_INDENT = 30;

/** JSON with indentation, or the text as it is. Parsed, it would lose repeated keys, their order, and long numbers. */
export function prettyJson(text: string, shorten = (token: string) => token): string {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = (by: number) => {
    depth += by;
    return `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  };
  const tokens = (text.match(JSON_TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    return token === "," ? token + newLine(0) : token === ":" ? ": " : shorten(token);
  });
  return tokens.join("");
}

/** From 0 for a token that the model was sure of, to 1 for one that it gave under 1%. */
export const surprise = (logprob: number | string | null) => Math.min(1, -Number(logprob ?? 0) / Math.log(100));
