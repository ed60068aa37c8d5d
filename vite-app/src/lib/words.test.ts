import fc from "fast-check";
import { expect, test } from "vitest";
import { SEEDED, TEXTS } from "../transcript/texts.test-data";
import { gistOf, toldApart } from "./labels";
import { changedWords } from "./words";

const LONG = "Be kind and be brief. ".repeat(20);

test("a late change in a long text is all that is marked", () => {
  const stretches = changedWords(`${LONG}Answer in French.`, `${LONG}Answer in German.`);
  expect(stretches.map(({ kind }) => kind)).toEqual(["skipped", "same", "removed", "added", "same"]);
  expect(stretches.slice(2, 4).map(({ text }) => text)).toEqual(["French", "German"]);
});

test("what is skipped is whole words", () => {
  const numbers = "1945000 ".repeat(60);
  const stretches = changedWords(`a, ${numbers}. a`, `b, ${numbers}. b`);
  expect(stretches.find(({ kind }) => kind === "skipped")?.text).toMatch(/^ ?(1945000 ?)+$/);
});

test("both texts can be read back from their difference", () =>
  fc.assert(
    fc.property(TEXTS, TEXTS, (a, b) => {
      const stretches = changedWords(a + LONG + b, b + LONG + a);
      const without = (kind: string) => stretches.flatMap((part) => (part.kind === kind ? [] : part.text)).join("");
      expect([without("added"), without("removed")]).toEqual([a + LONG + b, b + LONG + a]);
    }),
    SEEDED,
  ));

test("clipped labels keep what tells them apart", () => {
  const labels = toldApart([`${LONG}French. ${LONG}`, `${LONG}German. ${LONG}`, "short"], 30);
  expect(labels).toEqual([expect.stringContaining("French"), expect.stringContaining("German"), "short"]);
  expect(labels[0]).toHaveLength(30);
});

test("a cause starts after its server's address", () =>
  expect(["The server at http://127.0.0.1:9/v1 answered 500", "Cannot reach http://a"].map(gistOf)).toEqual([
    "… answered 500",
    "Cannot reach http://a",
  ]));
