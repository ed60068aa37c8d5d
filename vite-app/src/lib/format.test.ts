import { describe, expect, test } from "vitest";
import { asText, count, domainOf, duration, mean, percent, score, shortModel, signed, toneOf } from "./format";

describe("numbers", () => {
  test("what is not known is a dash, never 0", () => {
    expect([mean(null), score(undefined), count(null), duration(null)]).toEqual(["–", "–", "–", "–"]);
    expect([mean(0), score(0), count(0)]).toEqual(["0.000", "0", "0"]);
  });

  test("nearly all and nearly none never read as all and none", () => {
    expect([mean(0.99996), score(0.9996), mean(0.00002)]).toEqual(["0.99996", "0.9996", "2e-5"]);
    expect([percent(0.999), percent(0.001), percent(1), percent(0)]).toEqual([">99%", "<1%", "100%", "0%"]);
  });

  test.each([
    [1, "1"],
    [0.25, "0.25"],
    [-2.5, "−2.5"],
    [100, "100"],
    [1200.04, "1,200"],
    [1e20, "1.00e+20"],
    [-1e-15, "0"],
    ["NaN", "NaN"],
  ])("the score %s reads %s", (value, text) => expect(score(value)).toBe(text));

  test("a change has its sign", () =>
    expect([0.1, -0.1, 0].map((x) => signed(x))).toEqual(["+0.100", "−0.100", "0.000"]));

  test("durations carry over", () =>
    expect([0.25, 0.9999, 59.99, 119.7, 3660].map(duration)).toEqual(["250ms", "1.0s", "1m 0s", "2m 0s", "1h 1m"]));
});

test("only full marks are green, and rewards beyond 0 to 1 are not judged", () =>
  expect([1, 0.6, 0, 7, -1].map(toneOf)).toEqual(["good", "warn", "bad", "muted", "muted"]));

test("an axis holds 0 to 1 and every value", () => {
  expect(domainOf([0.4, null, 0.5])).toEqual([0, 1]);
  expect(domainOf([-3, 12])).toEqual([-3, 12]);
});

test("a model's short name", () => expect(["hf/org/name", "out/final/"].map(shortModel)).toEqual(["name", "final"]));

test("an embedded file is cut short, and other text is not", () => {
  const long = "A".repeat(978);
  const shown = JSON.parse(asText({ image: `data:image/png;base64,${long}`, text: long }));
  expect(shown).toEqual({ image: "data:image/png;base64,… (1,000 characters)", text: long });
});
