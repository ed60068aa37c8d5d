import { QueryClient, queryOptions, useQuery } from "@tanstack/react-query";
import { type Params, withParams } from "../lib/url";
import type { Experiment, Progress } from "./types";

/** What the server is asked to watch for a query: `runs`, `rows`, `run:ID` or `row:ID`. */
export type Topics = string[];

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export const queryClient = new QueryClient({
  // The socket says when to ask again. Loopback works while the browser believes that it is offline.
  defaultOptions: { queries: { retry: false, refetchOnWindowFocus: false, networkMode: "always", gcTime: 30_000 } },
});

let answer = async (url: string, signal: AbortSignal): Promise<unknown> => {
  const response = await fetch(url, { signal });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw new ApiError(body?.detail ?? `The server answered ${response.status}.`, response.status);
};

/** A report has no server, and answers from its own file. */
export function answerWith(source: typeof answer) {
  answer = source;
}

export const IS_REPORT = import.meta.env.MODE === "report";

export function apiQuery<T>(topics: Topics, path: string, params: Params = {}) {
  const url = withParams(`/api/${path}`, params);
  return queryOptions({
    queryKey: [url],
    queryFn: ({ signal }) => answer(url, signal) as Promise<T>,
    meta: { topics },
  });
}

/** The answer of an endpoint, kept up to date for as long as the component is shown. */
export function useApi<T>(topics: Topics, path: string, params: Params = {}) {
  return useQuery(apiQuery<T>(topics, path, params));
}

export const runPath = (id: string, rest = "") => `runs/${encodeURIComponent(id)}${rest}`;

/** A run's figures. Only a run that has not ended with figures of its own costs a request. */
export function useProgress(run: Experiment): Progress | undefined {
  const final = run.status === "finished" && run.summary ? { summary: run.summary, running: 0 } : undefined;
  const id = run.experiment_id;
  const live = useQuery({ ...apiQuery<Progress>([`run:${id}`], runPath(id, "/progress")), enabled: !final });
  return final ?? live.data;
}
