import { expect, test } from "vitest";
import type { Message } from "../api/types";
import { briefJson, otherFields, prettyJson, readPart, splitReasoning, surprise, toTurns } from "./transcript";

const asks = (...ids: string[]): Message => ({
  role: "assistant",
  content: "",
  tool_calls: ids.map((id) => ({ id, type: "function", function: { name: "f", arguments: "{}" } })),
});
const answers = (id: string, content: string): Message => ({ role: "tool", tool_call_id: id, content });

test("results go to their own calls, in any order, even when ids are used again", () => {
  const turns = toTurns([asks("a", "b"), answers("b", "B"), answers("a", "A"), asks("a"), answers("a", "again")]);
  expect(turns.map((turn) => turn.calls.map(({ result }) => result?.content))).toEqual([["A", "B"], ["again"]]);
});

test("a result that no call waits for is still shown", () => {
  const turns = toTurns([asks("a"), answers("a", "first"), answers("a", "second"), answers("z", "stray")]);
  expect(turns.slice(1).map((turn) => turn.message.content)).toEqual(["second", "stray"]);
});

test("only the reply to an action counts as an observation", () => {
  const user: Message = { role: "user", content: "text" };
  const acts: Message = { role: "assistant", content: "", control_plane_step: { observation: {} } };
  expect(toTurns([user, acts, user, asks(), user]).map((turn) => turn.observed)).toEqual([
    false,
    false,
    true,
    false,
    false,
  ]);
});

test.each([
  ["<think>hm</think>\n42", "hm", "42"],
  ["<think>cut off", "cut off", ""],
  ["Write <think> first", undefined, "Write <think> first"],
])("reasoning in %j", (text, reasoning, answer) => expect(splitReasoning(text)).toEqual({ reasoning, answer }));

test("JSON is indented, and nothing else about it changes", () => {
  expect(prettyJson('{"9":1.0,"1":[],"1":"a,\\":{"}')).toBe('{\n  "9": 1.0,\n  "1": [],\n  "1": "a,\\":{"\n}');
  for (const text of ["12345678901234567890", '{"city":"Ro']) expect(prettyJson(text)).toBe(text);
});

test("surprise grows as probability falls", () =>
  expect([0, Math.log(0.1), -50].map((logprob) => Math.abs(surprise(logprob)).toFixed(1))).toEqual([
    "0.0",
    "0.5",
    "1.0",
  ]));

test("parts are told apart, and only an image is shown as one", () => {
  expect(readPart({ type: "image_url", image_url: { url: "u" } })).toEqual({ kind: "image", url: "u" });
  expect(readPart({ type: "output_text", text: "a" })).toEqual({ kind: "text", text: "a" });
  expect(readPart({ type: "thinking", thinking: [{ text: "hm" }] })).toEqual({ kind: "thinking", text: "hm" });
  expect(readPart({ type: "input_audio" })).toMatchObject({ kind: "other", name: "Audio" });
  expect(readPart({ type: "file", file: { filename: "a.pdf" } })).toMatchObject({ name: "File · a.pdf" });
  expect(readPart({ type: "constructor" })).toMatchObject({ kind: "other", name: "constructor" });
});

test("a dataset's and a provider's fields are listed, and long values are clipped", () => {
  const added = { lang: "en", ep_native: { source: "chat:openai", fields: { audio: { id: "a" } } } };
  expect(otherFields({ ...asks("a"), ...added })).toEqual({ lang: "en", audio: { id: "a" } });
  expect(otherFields(asks("a"))).toEqual({});
  expect(briefJson({ data: "A".repeat(5000) })).toContain("A… (3000 more characters)");
});
