import { expect, test } from "vitest";
import type { Call, Message } from "../api/types";
import { branchesOf, callsByReply, conversationOf, totalOf } from "./calls";

const say = (content: string): Message => ({ role: "user", content });
const MESSAGES = ["task", "one", "result", "two"].map(say);
const CALLS: Call[] = [
  { new_messages: [0], reply: 1 },
  { new_messages: [say("subtask")], reply: say("done") },
  { parent: 0, shares: 0, reused: 2, new_messages: [2], reply: 3 },
  { parent: 0, shares: 2, reused: 2, new_messages: [say("other")], reply: say("fork") },
  { role: "judge", scoring: true, shares: 2, reused: 1, reply: 1 },
];

test("a sub-agent, a fork and a judge are branches", () =>
  expect(branchesOf(CALLS)).toEqual([{ calls: [0, 2] }, { calls: [1] }, { calls: [3], from: 0 }, { calls: [4] }]));

test.each([
  [2, "task one result two"],
  [3, "task one other fork"],
  [4, "task one"],
])("call %i is rebuilt from what it shares", (index, expected) =>
  expect(conversationOf(CALLS, index, MESSAGES).map((message) => message.content)).toEqual(expected.split(" ")),
);

test("only the policy's calls mark the conversation", () =>
  expect([...callsByReply(CALLS, MESSAGES).values()]).toEqual([CALLS[0], CALLS[2]]));

test("an unknown part makes a total unknown", () => expect([totalOf([1, 2]), totalOf([1, null])]).toEqual([3, null]));
