import { expect, test } from "vitest";
import type { Message } from "../api/types";
import { prettyJson, splitReasoning, surprise, toTurns } from "./transcript";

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

test("JSON is indented only when that changes no number", () => {
  expect(prettyJson('{"a":1}')).toBe('{\n  "a": 1\n}');
  for (const text of ['{"id":12345678901234567890}', '{"x":1.0}', '{"city":"Ro']) expect(prettyJson(text)).toBe(text);
});

test("surprise grows as probability falls", () =>
  expect([0, Math.log(0.1), -50].map((logprob) => Math.abs(surprise(logprob)).toFixed(1))).toEqual([
    "0.0",
    "0.5",
    "1.0",
  ]));
