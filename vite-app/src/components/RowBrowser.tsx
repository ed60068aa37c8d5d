import { Inbox, SearchX } from "lucide-react";
import { runPath, useApi } from "../api/client";
import { type Source, usePaged } from "../api/paged";
import type { Count, Experiment, Group, Progress, RowSummary } from "../api/types";
import { SELECTORS, selectionOf } from "../lib/filters";
import { plural } from "../lib/format";
import { unscored } from "../lib/runs";
import { type Params, toIndex, useUrlState } from "../lib/url";
import { SearchBox, Segments } from "./Controls";
import { COLUMNS } from "./columns";
import { CLOSED, Export, FieldFilters, QuickFilters } from "./Filters";
import { RowList } from "./RowList";
import { Empty } from "./States";

const GROUP_SORTS = /^-?(index|score|turns|total_tokens|duration)$/;

function showOptions(progress: Progress | undefined, chosen: string) {
  const summary = progress?.summary;
  return [
    { value: "", label: "All" },
    { value: "failing", label: "Failing" },
    { value: "unscored", label: "Unscored", count: summary && unscored(summary) },
    { value: "truncated", label: "Truncated", count: summary?.truncated },
    { value: "running", label: "Running", count: progress?.running },
  ].filter((option) => option.value !== "running" || option.count !== 0 || chosen === "running");
}

/** The rows of one run, or of the whole store, with search, filters and export. */
export function RowBrowser({ run, progress }: { run?: Experiment; progress?: Progress }) {
  const [url, update] = useUrlState();
  const id = run?.experiment_id;
  const filters: Params = { run: id, ...selectionOf(url) };
  const filtered = SELECTORS.some((name) => url[name]);
  const repeated = run?.kind === "eval" && run.num_runs > 1;
  // A filter picks rollouts, and the mean of just those would misstate their question.
  const groupable = !filtered && GROUP_SORTS.test(url.sort ?? "index");
  const grouped = id !== undefined && repeated && groupable && !url.flat;
  const topics = [id ? `run:${id}` : "rows"];
  const source: Source = grouped
    ? { topics, path: runPath(id, "/questions"), params: { sort: url.sort }, items: "groups" }
    : { topics, path: "rows", params: { ...filters, sort: url.sort }, items: "rows" };
  const total = useApi<Count>(topics, grouped ? runPath(id, "/questions/count") : "count", grouped ? {} : filters);
  const list = usePaged<Group | RowSummary>(source, total.data?.count, toIndex(url.at));
  const columns = !run
    ? COLUMNS.everyRun
    : run.kind === "training"
      ? COLUMNS.trainingRows
      : grouped
        ? COLUMNS.questions
        : COLUMNS.rows;
  const change = (changes: Params) => update({ ...changes, ...CLOSED });

  const empty = filtered ? (
    <Empty icon={SearchX} title="No rows match">
      <button
        type="button"
        className="button"
        onClick={() => change(Object.fromEntries(SELECTORS.map((name) => [name, ""])))}
      >
        Clear the search and filters
      </button>
    </Empty>
  ) : (
    <Empty icon={Inbox} title="No rows yet">
      <p>They appear here as they are written.</p>
    </Empty>
  );

  return (
    <section className="card fill">
      <div className="toolbar">
        <SearchBox label="Search rows" value={url.q ?? ""} onChange={(q) => change({ q })} />
        <Segments
          label="Show"
          value={url.show ?? ""}
          options={showOptions(progress, url.show ?? "")}
          onChange={(show) => change({ show })}
        />
        <FieldFilters run={id} />
        <QuickFilters />
        <span className="grow" />
        {list.exact && <output className="muted num">{plural(list.count, grouped ? "question" : "row")}</output>}
        {repeated && groupable && (
          <label className="button">
            <input type="checkbox" checked={grouped} onChange={() => change({ flat: grouped ? 1 : "" })} />
            Group repeats
          </label>
        )}
        <Export params={filters} refused={list.error !== null} />
      </div>
      <RowList list={list} columns={columns} empty={empty} />
    </section>
  );
}
