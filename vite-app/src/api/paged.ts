import { useQueries } from "@tanstack/react-query";
import { useRef, useState } from "react";
import type { Params } from "../lib/url";
import { apiQuery, type Topics } from "./client";

export const PAGE_SIZE = 100;

export interface Source {
  topics: Topics;
  path: string;
  params: Params;
  /** The field of the answer that holds the items. */
  items: "runs" | "rows" | "groups" | "pairs";
}

export interface Paged<T> {
  /** Changes when the list becomes a different one, by a new sort or filter. */
  identity: string;
  count: number;
  /** Whether `count` is the whole, and not merely what is known so far. */
  exact: boolean;
  at: (index: number) => T | undefined;
  loaded: [index: number, item: T][];
  show: (first: number, last: number) => void;
  pending: boolean;
  error: Error | null;
}

type Page<T> = Record<Source["items"], T[]> & { more: boolean };

/** The size of a list, from the total if it is known and the pages at hand, which may be newer. */
export function sizeOf(pages: { offset: number; length: number; more: boolean }[], total: number | undefined) {
  const last = pages.find((page) => !page.more && (page.length > 0 || page.offset === 0));
  if (last) return { count: last.offset + last.length, exact: true };
  const known = Math.max(0, ...pages.filter((page) => page.more).map((page) => page.offset + page.length + 1));
  return { count: Math.max(known, total ?? 0), exact: total !== undefined };
}

/** A list of any length, of which only the pages on screen, and those around the item being read, are held. */
export function usePaged<T>({ topics, path, params, items }: Source, total?: number, reading?: number): Paged<T> {
  const identity = JSON.stringify([path, params]);
  const [view, setView] = useState({ identity, first: 0, last: 0 });
  const { first, last } = view.identity === identity ? view : { first: 0, last: 0 };
  const onScreen = Array.from({ length: last - first + 1 }, (_, page) => first + page);
  const around =
    reading === undefined ? [] : [Math.max(0, reading - 1), reading + 1].map((at) => Math.floor(at / PAGE_SIZE));
  const offsets = [...new Set([...onScreen, ...around])].map((page) => page * PAGE_SIZE);
  const results = useQueries({
    queries: offsets.map((offset) => apiQuery<Page<T>>(topics, path, { ...params, offset, limit: PAGE_SIZE })),
  });
  const pages = offsets.flatMap((offset, page) => {
    const data = results[page]?.data;
    return data ? [{ offset, items: data[items], length: data[items].length, more: data.more }] : [];
  });
  const loaded = pages.flatMap((page) => page.items.map((item, i): [number, T] => [page.offset + i, item]));
  const byIndex = new Map(loaded);

  // Without a total, scrolling back up must not forget the pages that were seen further down.
  const furthest = useRef({ identity, count: 0 });
  const size = sizeOf(pages, total);
  if (!size.exact && furthest.current.identity === identity) size.count = Math.max(size.count, furthest.current.count);
  furthest.current = { identity, count: size.count };

  return {
    identity,
    ...size,
    loaded,
    at: (index) => byIndex.get(index),
    show: (from, to) => {
      const next = { identity, first: Math.floor(from / PAGE_SIZE), last: Math.floor(to / PAGE_SIZE) };
      if (next.first !== first || next.last !== last) setView(next);
    },
    pending: results.some((result) => result.isPending),
    error: results.find((result) => result.error && !result.data)?.error ?? null,
  };
}

/** The same, for a list that is all at hand. */
export function useListed<T>(identity: string, items: T[]): Paged<T> {
  const [[first, last], setView] = useState<[number, number]>([0, 0]);
  const start = Math.max(0, first - PAGE_SIZE);
  return {
    identity,
    count: items.length,
    exact: true,
    at: (index) => items[index],
    loaded: items.slice(start, last + PAGE_SIZE).map((item, index) => [start + index, item]),
    show: (from, to) => {
      if (from !== first || to !== last) setView([from, to]);
    },
    pending: false,
    error: null,
  };
}
