import { expect, test } from "vitest";
import { addFilters, describeGroup, parseFilters } from "./filters";
import { toIndex, withParams } from "./url";

const OLD_LINK =
  '[{"logic":"AND","filters":[{"field":"$.execution_metadata.invocation_id","operator":"==","value":"abc","type":"text"}]}]';

test("a link from eval-protocol 0.3 reads as words, and survives a further filter", () => {
  const groups = parseFilters(addFilters(OLD_LINK, [{ field: "score", operator: "<=", value: 0 }]));
  expect(groups.map(describeGroup)).toEqual(["invocation_id is abc", "score ≤ 0"]);
});

test.each(["{", "null", "[null]", '[{"filters":[7]}]', '[{"filters":[]}]'])("%s holds no filters", (text) =>
  expect(parseFilters(text)).toEqual([]),
);

test("an address keeps 0, drops what is empty and escapes the rest", () =>
  expect(withParams("/x", { at: 0, q: "a&b", show: "", row: undefined })).toBe("/x?at=0&q=a%26b"));

test("an index is a whole number", () =>
  expect(["0", "12", "-1", "1e3", ""].map(toIndex)).toEqual([0, 12, undefined, undefined, undefined]));
