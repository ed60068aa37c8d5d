import { afterEach, expect, test, vi } from "vitest";
import { Pacer } from "./pacer";
import { sizeOf } from "./paged";

afterEach(() => vi.useRealTimers());

async function refreshesDuring(notices: number, takes: number) {
  vi.useFakeTimers();
  const pacer = new Pacer();
  const starts: number[] = [];
  const refresh = () => new Promise((resolve) => starts.push(Date.now()) && setTimeout(resolve, takes));
  let lastNotice = 0;
  for (let notice = 0; notice < notices; notice++) {
    lastNotice = Date.now();
    void pacer.request("key", refresh);
    await vi.advanceTimersByTimeAsync(1);
  }
  await vi.runAllTimersAsync();
  return { count: starts.length, caughtUp: (starts.at(-1) ?? 0) >= lastNotice };
}

test("a flood of changes costs a few refreshes, and the last change is never missed", async () => {
  expect(await refreshesDuring(1000, 10)).toEqual({ count: 6, caughtUp: true });
  expect(await refreshesDuring(1, 10)).toEqual({ count: 1, caughtUp: true });
});

test("a slow query is repeated less often", async () =>
  expect(await refreshesDuring(1000, 500)).toEqual({ count: 2, caughtUp: true }));

test("a list's size comes from its last page, else its total, else what has been seen", () => {
  const full = { offset: 100, length: 100, more: true };
  expect(sizeOf([full, { offset: 200, length: 7, more: false }], 150)).toEqual({ count: 207, exact: true });
  expect(sizeOf([full], 5000)).toEqual({ count: 5000, exact: true });
  expect(sizeOf([full], undefined)).toEqual({ count: 201, exact: false });
  expect(sizeOf([{ offset: 900, length: 0, more: false }], 40)).toEqual({ count: 40, exact: true });
});
