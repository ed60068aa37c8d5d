import { Inbox, Rows3 } from "lucide-react";
import { Link } from "wouter";
import { useApi } from "../api/client";
import type { Cell, Pivot } from "../api/types";
import { Legend, PivotChart } from "../charts/series";
import { Panel } from "../components/Controls";
import { FieldFilters, useFields } from "../components/Filters";
import { Title } from "../components/Shell";
import { Empty, Loaded } from "../components/States";
import { addFilters, fieldLabel } from "../lib/filters";
import { count, mean, plural, range, score } from "../lib/format";
import { keyLabel, toMatrix } from "../lib/pivot";
import { useUrlState, withParams } from "../lib/url";

const NONE = "none";
// Training rollouts carry their base model's name, and must not be averaged into its evals.
const DEFAULTS = { rows: "name", then_by: "kind", columns: "model", value: "score", aggregate: "mean" };
const AGGREGATES = ["mean", "sum", "min", "max", "count"];
const MOST_BARS = 240;

type Settings = typeof DEFAULTS;

function Choose({
  label,
  name,
  value,
  options,
}: {
  label: string;
  name: keyof Settings;
  value: string;
  options: string[];
}) {
  const [, update] = useUrlState();
  return (
    <label>
      <span className="muted">{label}</span>
      <select
        style={{ width: name === "aggregate" ? 80 : 130 }}
        value={value}
        onChange={(event) => update({ [name]: event.target.value })}
      >
        {[...new Set([...options, value])].map((option) => (
          <option key={option} value={option}>
            {fieldLabel(option)}
          </option>
        ))}
      </select>
    </label>
  );
}

function CellView({ cell, href, aggregate }: { cell: Cell; href: string; aggregate: string }) {
  const rows =
    cell.counted === cell.rollouts
      ? plural(cell.rollouts, "row")
      : `${count(cell.counted)} of ${plural(cell.rollouts, "row")}`;
  return (
    <Link href={href} title="Show these rows">
      <strong>{aggregate === "count" ? count(cell.value) : (aggregate === "mean" ? mean : score)(cell.value)}</strong>
      <small>{[cell.ci_low != null && range(cell.ci_low, cell.ci_high), rows].filter(Boolean).join(" · ")}</small>
    </Link>
  );
}

function Results({ pivot, settings }: { pivot: Pivot; settings: Settings }) {
  const [{ filterConfig }] = useUrlState();
  if (pivot.cells.length === 0) return <Empty icon={Inbox} title="No rows to pivot" />;
  const matrix = toMatrix(pivot.cells);
  const rowFields = [settings.rows, settings.then_by].filter((field) => field !== NONE);
  const split = settings.columns !== NONE;
  const measure = `${settings.aggregate} of ${fieldLabel(settings.value)}`.replace(/^./, (letter) =>
    letter.toUpperCase(),
  );
  function tableUrl(cell: Cell) {
    const keys = [...cell.row, cell.column];
    const filters = [...rowFields, ...(split ? [settings.columns] : [])].map((field, i) => ({
      field,
      operator: "==",
      value: keys[i],
    }));
    return withParams("/table", { filterConfig: addFilters(filterConfig, filters) });
  }
  return (
    <>
      <Panel
        title={measure}
        aside={split && matrix.columns.length <= 8 && <Legend names={matrix.columns.map(keyLabel)} />}
      >
        {matrix.rows.length * matrix.columns.length <= MOST_BARS ? (
          <PivotChart height={220} matrix={matrix} />
        ) : (
          <p className="faint">Too many cells for a chart. Add a filter to see one.</p>
        )}
      </Panel>
      <section className="card fill">
        <div className="scroll">
          <table className="plain pivot" aria-label="Pivot">
            <thead>
              <tr>
                {rowFields.map((field, index) => (
                  <th key={index} scope="col">
                    {fieldLabel(field)}
                  </th>
                ))}
                {matrix.columns.map((column, index) => (
                  <th key={index} scope="col">
                    {split ? keyLabel(column) : measure}
                  </th>
                ))}
              </tr>
            </thead>
            <tbody>
              {matrix.rows.map(({ keys, cells }) => (
                <tr key={JSON.stringify(keys)}>
                  {keys.map((key, index) => (
                    <th key={index} scope="row" title={keyLabel(key)}>
                      {keyLabel(key)}
                    </th>
                  ))}
                  {cells.map((cell, index) => (
                    <td key={index}>
                      {cell && <CellView cell={cell} href={tableUrl(cell)} aggregate={settings.aggregate} />}
                    </td>
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      </section>
    </>
  );
}

export function PivotView() {
  const [url] = useUrlState();
  const settings: Settings = { ...DEFAULTS, ...url };
  const { filterConfig } = url;
  const fields = useFields({ filterConfig });
  const params = Object.keys(DEFAULTS).map((name) => [name, settings[name as keyof Settings]]);
  const query = useApi<Pivot>(["rows"], "pivot", {
    ...Object.fromEntries(params.filter(([, value]) => value !== NONE)),
    filterConfig,
  });
  return (
    <main className="page">
      <Title text="Pivot" />
      <header className="page-head">
        <div className="grow">
          <h1>Pivot</h1>
          <div className="meta">Any field against any other. Unscored rows count in no score.</div>
        </div>
        <Link href={withParams("/table", { filterConfig })} className="button">
          <Rows3 />
          Show the rows
        </Link>
      </header>
      <div className="card toolbar" style={{ columnGap: 14 }}>
        <Choose label="Rows" name="rows" value={settings.rows} options={[NONE, ...fields]} />
        <Choose label="then" name="then_by" value={settings.then_by} options={[NONE, ...fields]} />
        <Choose label="Columns" name="columns" value={settings.columns} options={[NONE, ...fields]} />
        <Choose label="Show the" name="aggregate" value={settings.aggregate} options={AGGREGATES} />
        <Choose label="of" name="value" value={settings.value} options={fields} />
        <FieldFilters />
      </div>
      <Loaded query={query}>{(pivot) => <Results pivot={pivot} settings={settings} />}</Loaded>
    </main>
  );
}
