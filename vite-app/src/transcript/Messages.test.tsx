import fc from "fast-check";
import { renderToStaticMarkup } from "react-dom/server";
import { expect, test } from "vitest";
import type { Message } from "../api/types";
import { Messages } from "./Messages";
import { SEEDED, TEXTS, textOf } from "./texts.test-data";

const html = (messages: Message[], more = {}) => renderToStaticMarkup(<Messages messages={messages} plain {...more} />);
const blocks = (messages: Message[]) =>
  // As in a browser, a line break just after <pre> is no part of the text.
  [...html(messages).matchAll(/<(pre>\n?|div class="prose verbatim">)([^<]*)</g)].map((match) =>
    textOf(match[2] ?? ""),
  );
const asks = (...calls: [id: string, args: string][]): Message => ({
  role: "assistant",
  content: "",
  tool_calls: calls.map(([id, args]) => ({ id, type: "function", function: { name: "f", arguments: args } })),
});

test("Plain is the stored text, in the stored order", () => {
  const odd = fc.constantFrom('{"907": 1, "15": 2}', '{"a":1,"a":2}', "<think>a</think> b", "long ".repeat(200));
  const text = fc.oneof(TEXTS, fc.json(), odd).filter(Boolean);
  fc.assert(
    fc.property(fc.array(text, { minLength: 7, maxLength: 7 }), (texts) => {
      const [system = "", user = "", a = "", b = "", second = "", first = "", answer = ""] = texts;
      const messages: Message[] = [
        { role: "system", content: system },
        { role: "user", content: user },
        asks(["a", a], ["b", b]),
        { role: "tool", tool_call_id: "b", content: second },
        { role: "tool", tool_call_id: "a", content: first },
        { role: "assistant", content: answer },
      ];
      expect(blocks(messages)).toEqual(texts);
    }),
    { ...SEEDED, numRuns: 200 },
  );
});

test("a call that has not returned is waited for only while the row runs", () => {
  expect(html([asks(["a", "{}"])], { plain: false, waiting: true })).toContain("Waiting for the result");
  expect(html([asks(["a", "{}"])], { plain: false })).toContain("No result");
});

test("an environment's last reply is shown", () =>
  expect(blocks([{ role: "assistant", content: "up", control_plane_step: { observation: "You won" } }])).toEqual([
    "up",
    "You won",
  ]));
