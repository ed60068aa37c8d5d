// The router's own hooks decode an address before it is parsed, which garbles a `%` or `#` in an id or a search.
import { navigate, useSearch } from "wouter/use-browser-location";

export type Params = Record<string, string | string[] | number | boolean | null | undefined>;

/** `path` with a query string that leaves out what is empty. */
export function withParams(path: string, params: Params): string {
  const entries = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const query = new URLSearchParams(
    entries.flatMap(([key, value]) => [value].flat().map((item) => [key, String(item)])),
  ).toString();
  return query ? `${path}?${query}` : path;
}

export const runUrl = (id: string, params: Params = {}) => withParams(`/runs/${encodeURIComponent(id)}`, params);
export const rowUrl = (id: string) => `/rows/${encodeURIComponent(id)}`;
export const chooseUrl = (ids: string[]) => withParams("/choose", { run: ids });
export const compareUrl = (a: string, b: string) => `/compare/${encodeURIComponent(a)}/${encodeURIComponent(b)}`;

/** A view's state lives in its address. `push` makes a change one that the Back button undoes. */
export function useUrlState() {
  const state: Record<string, string | undefined> = Object.fromEntries(new URLSearchParams(useSearch()));
  function update(changes: Params, { push = false } = {}) {
    const search = new URLSearchParams(location.search);
    const current = Object.fromEntries([...search.keys()].map((name) => [name, search.getAll(name)]));
    navigate(withParams(location.pathname, { ...current, ...changes }), { replace: !push });
  }
  return [state, update] as const;
}

export const useUrlList = (name: string) => new URLSearchParams(useSearch()).getAll(name);

/** A whole number of zero or more from the address, which anyone may have edited. */
export function toIndex(text: string | undefined): number | undefined {
  return text !== undefined && /^\d{1,15}$/.test(text) ? Number(text) : undefined;
}
