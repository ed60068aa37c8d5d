import { Download, ListFilter } from "lucide-react";
import { type FormEvent, useEffect, useId, useRef } from "react";
import { useApi } from "../api/client";
import { addFilters, describeGroup, OPERATORS, parseFilters, writeFilters } from "../lib/filters";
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
          <option key={field} value={field} />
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

export function Export({ params }: { params: Params }) {
  const formats = {
    csv: ["CSV", "One line a row, for a spreadsheet"],
    jsonl: ["JSON Lines", "Whole rows, for ep import"],
  };
  return (
    <Menu icon={Download} label="Export" right>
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
