import { expect, test } from "vitest";
import { commonest, lineOf, placeOf } from "./lines";

const unfolded = new Map([
  [2, 1],
  [0, 2],
]);
const places = [
  { group: 0 },
  { group: 0, member: 0 },
  { group: 0, member: 1 },
  { group: 1 },
  { group: 2 },
  { group: 2, member: 0 },
  { group: 3 },
];

test("lines and places map to each other", () => {
  expect(places.map((_, line) => placeOf(line, unfolded))).toEqual(places);
  expect(places.map((place) => lineOf(place, unfolded))).toEqual([0, 1, 2, 3, 4, 5, 6]);
});

test("a member of a folded group is on its group's line", () =>
  expect(lineOf({ group: 1, member: 3 }, unfolded)).toBe(3));

test("the commonest answer", () => {
  expect(commonest(["a", "b", "b"])).toEqual({ text: "b", times: 2, kinds: 2 });
  expect(commonest([])).toEqual({ text: "", times: 0, kinds: 0 });
});
