import { expect, test } from "vitest";
import { arms, roundTicks, valueDomain } from "./axes";

test("steps get round ticks", () => {
  expect(roundTicks(3, 3)).toEqual([3]);
  expect(roundTicks(1, 4)).toEqual([1, 2, 3, 4]);
  expect(roundTicks(1, 1000)).toEqual([100, 200, 300, 400, 500, 600, 700, 800, 900, 1000]);
});

test("rewards beyond 0 to 1 are never clipped", () => {
  expect(valueDomain([0.2, null])).toEqual([0, 1]);
  expect(valueDomain([0.2, -4])).toEqual(["auto", "auto"]);
});

test("an unknown interval has no error bar", () =>
  expect([arms(2, 1, 5), arms(2, null, null)]).toEqual([[1, 3], undefined]));
