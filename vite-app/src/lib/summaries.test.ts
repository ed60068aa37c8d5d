import { expect, test } from "vitest";
import type { Cell, Experiment } from "../api/types";
import { keyLabel, toMatrix } from "./pivot";
import { settingsOf, trendOf } from "./runs";

const cell = (row: Cell["row"], column: Cell["column"], value: number): Cell => ({
  row,
  column,
  value,
  counted: 1,
  rollouts: 1,
  training: 0,
  filters: [],
});
const run = (model: string, day: number, more = {}) =>
  ({
    model,
    kind: "eval",
    status: "finished",
    created_at: `2030-01-0${day}T00:00:00Z`,
    summary: { score: 0 },
    ...more,
  }) as Experiment;

test("a pivot is in natural order, and a missing cell is not 0", () => {
  const { columns, rows } = toMatrix([
    cell([10], "b", 1),
    cell([null], "a", 2),
    cell([9], "a", 3),
    cell(["9"], "a", 4),
  ]);
  expect(columns).toEqual(["a", "b"]);
  expect(rows.map((row) => [row.keys[0], ...row.cells.map((item) => item?.value)])).toEqual([
    [9, 3, undefined],
    [10, undefined, 1],
    ["9", 4, undefined],
    [null, 2, undefined],
  ]);
});

test("a trend has only finished evals with a score, by model, oldest first", () => {
  const left = [
    run("x/a", 4, { status: "aborted" }),
    run("x/a", 5, { summary: { score: null } }),
    run("x/a", 6, { kind: "training" }),
  ];
  const series = trendOf([run("x/a", 3), run("x/b", 2), run("x/a", 1), ...left]);
  expect(series.map(({ name, runs }) => [name, runs.map((point) => point.position)])).toEqual([
    ["a", [0, 2]],
    ["b", [1]],
  ]);
});

test("each case has a trend of its own, also when nothing that was recorded names it", () => {
  const names = (...marks: object[]) =>
    trendOf(
      [1, 2].flatMap((day) => marks.map((fingerprint) => run("x/a", day, { invocation_id: `${day}`, fingerprint }))),
    ).map(({ name, runs }) => `${name}: ${runs.length}`);
  expect(names({ _dataset: "easy.csv" }, { _dataset: "hard.csv" })).toEqual(["a · easy.csv: 2", "a · hard.csv: 2"]);
  expect(names({ evaluation_test_kwargs: '{"k": 1}' }, { evaluation_test_kwargs: "{}" })).toEqual([
    'a · {"k": 1}: 2',
    "a: 2",
  ]);
  expect(names({ _slot: "0.0" }, { _slot: "1.0" })).toEqual(["a · case 1: 2", "a · case 2: 2"]);
});

test("text that reads as a number is told from it", () =>
  expect([7, "007", "7", "seven", "", null].map(keyLabel)).toEqual(["7", '"007"', '"7"', "seven", '""', "(none)"]));

test("models with the same short name keep their long ones", () =>
  expect(trendOf([run("hf/m", 1), run("vllm/m", 2)]).map((line) => line.name)).toEqual(["hf/m", "vllm/m"]));

test("settings leave out addresses and keys", () =>
  expect(settingsOf(run("m", 1, { completion_params: { model: "m", api_key: "***", temperature: 0 } }))).toBe(
    "temperature 0",
  ));
