import { Download, ListFilter } from "lucide-react";
import { type FormEvent, useEffect, useId, useRef } from "react";
import { useApi } from "../api/client";
import { addFilters, describeGroup, fieldLabel, OPERATORS, parseFilters, writeFilters } from "../lib/filters";
import { score } from "../lib/format";
import { type Params, useUrlState, withParams } from "../lib/url";
import { Chip, Menu } from "./Controls";

/** A change of filter makes the open row's place in the list meaningless. */
export const CLOSED = { row: undefined, at: undefined };

/** The summary columns, and the JSON paths found in the newest rows. */
export const useFields = (filters: Params) => useApi<string[]>([], "fields", filters).data ?? [];

function FilterForm({ run, onDone }: { run?: string; onDone: () => void }) {
  const [url, update] = useUrlState();
  const fields = useFields({ run });
  const list = useId();
  const first = useRef<HTMLInputElement>(null);
  useEffect(() => first.current?.focus(), []);
  function submit(event: FormEvent<HTMLFormElement>) {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const [field = "", operator = "", value = ""] = ["field", "operator", "value"].map((name) =>
      String(form.get(name)),
    );
    const filterConfig = addFilters(url.filterConfig, [{ field: field.trim(), operator, value }]);
    update({ filterConfig, ...CLOSED }, { push: true });
    onDone();
  }
  return (
    <form className="stack" onSubmit={submit}>
      <input
        className="field"
        name="field"
        ref={first}
        aria-label="Field"
        placeholder="A field, or a $.json.path"
        list={list}
        required
        autoComplete="off"
      />
      <datalist id={list}>
        {fields.map((field) => (
          <option key={field} value={fieldLabel(field)} />
        ))}
      </datalist>
      <div className="inline">
        <select name="operator" aria-label="Operator">
          {Object.entries(OPERATORS).map(([operator, label]) => (
            <option key={operator} value={operator}>
              {label}
            </option>
          ))}
        </select>
        <input className="field grow" name="value" aria-label="Value" placeholder="Value" autoComplete="off" />
        <button type="submit" className="button primary">
          Add
        </button>
      </div>
    </form>
  );
}

/** The address's `filterConfig`, as chips, and a way to add to it. */
export function FieldFilters({ run }: { run?: string }) {
  const [url, update] = useUrlState();
  const groups = parseFilters(url.filterConfig);
  const set = (filterConfig: string | undefined) => update({ filterConfig, ...CLOSED }, { push: true });
  return (
    <>
      <Menu icon={ListFilter} label="Filter">
        {(close) => <FilterForm run={run} onDone={close} />}
      </Menu>
      {groups.map((group, index) => (
        <Chip key={index} text={describeGroup(group)} onRemove={() => set(writeFilters(groups.toSpliced(index, 1)))} />
      ))}
      {url.filterConfig && groups.length === 0 && <Chip text={url.filterConfig} onRemove={() => set(undefined)} />}
    </>
  );
}

function scoreRange(low: string | undefined, high: string | undefined): string {
  if (low === high) return `score is ${score(Number(low))}`;
  return `score ${[low && `from ${score(Number(low))}`, high && `to ${score(Number(high))}`].filter(Boolean).join(" ")}`;
}

/** Chips for the quick filters. With `all`, also for those that a table has controls for. */
export function QuickFilters({ all = false }: { all?: boolean }) {
  const [url, update] = useUrlState();
  const chips: [string | false | undefined, Params][] = [
    [all && url.q && `search: ${url.q}`, { q: "" }],
    [all && url.show, { show: "" }],
    [(url.min_score || url.max_score) && scoreRange(url.min_score, url.max_score), { min_score: "", max_score: "" }],
    [url.cause, { cause: "" }],
  ];
  return chips.map(
    ([text, cleared], index) =>
      text && <Chip key={index} text={text} onRemove={() => update({ ...cleared, ...CLOSED }, { push: true })} />,
  );
}

export function Export({ params, refused }: { params: Params; refused: boolean }) {
  const formats = {
    csv: ["CSV", "One line a row, for a spreadsheet"],
    jsonl: ["JSON Lines", "Whole rows, for ep import"],
  };
  return (
    <Menu icon={Download} label="Export" right disabled={refused ? "Mend the search or the filter first" : undefined}>
      {(close) =>
        Object.entries(formats).map(([format, [name, purpose]]) => (
          <a key={format} href={withParams("/api/export", { ...params, format })} download onClick={close}>
            {name}
            <small>{purpose}</small>
          </a>
        ))
      }
    </Menu>
  );
}
