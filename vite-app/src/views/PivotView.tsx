import { Inbox, Rows3 } from "lucide-react";
import { Link } from "wouter";
import { useApi } from "../api/client";
import type { Cell, Pivot } from "../api/types";
import { Legend, PivotChart } from "../charts/series";
import { Panel } from "../components/Controls";
import { FieldFilters, QuickFilters, useFields } from "../components/Filters";
import { Title } from "../components/Shell";
import { Empty, Loaded, Notice } from "../components/States";
import { addFilters, fieldLabel, selectionOf } from "../lib/filters";
import { count, mean, plural, range, score } from "../lib/format";
import { toldApart } from "../lib/labels";
import { keyLabel, toMatrix } from "../lib/pivot";
import { useUrlState, withParams } from "../lib/url";

const NONE = "none";
// Training rollouts carry their base model's name, and must not be averaged into its evals.
const DEFAULTS = { rows: "name", then_by: "kind", columns: "model", value: "score", aggregate: "mean" };
const AGGREGATES = ["mean", "sum", "min", "max", "count"];
const MOST_BARS = 240;
const LONGEST_LABEL = 48;
const ANOTHER = "another field…";

const isMixed = (cell: Cell) => cell.training > 0 && cell.training < cell.rollouts;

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
        onChange={(event) =>
          update({
            [name]:
              (event.target.value === ANOTHER ? prompt("A field, or a $.json.path") : event.target.value) || value,
          })
        }
      >
        {[...new Set([...options, value, ...(name === "aggregate" ? [] : [ANOTHER])])].map((option) => (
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
      {isMixed(cell) && <small className="warn">{count(cell.training)} from training</small>}
    </Link>
  );
}

function Results({ pivot, settings }: { pivot: Pivot; settings: Settings }) {
  const [url] = useUrlState();
  if (pivot.cells.length === 0) return <Empty icon={Inbox} title="No rows to pivot" />;
  const matrix = toMatrix(pivot.cells);
  const rowFields = [settings.rows, settings.then_by].filter((field) => field !== NONE);
  const split = settings.columns !== NONE;
  const measure = `${settings.aggregate} of ${fieldLabel(settings.value)}`.replace(/^./, (letter) =>
    letter.toUpperCase(),
  );
  const tableUrl = (cell: Cell) =>
    withParams("/table", { ...selectionOf(url), filterConfig: addFilters(url.filterConfig, cell.filters) });
  const headings = toldApart(matrix.columns.map(keyLabel), LONGEST_LABEL);
  const labels = rowFields.map((_, i) =>
    toldApart(
      matrix.rows.map(({ keys }) => keyLabel(keys[i] ?? null)),
      LONGEST_LABEL,
    ),
  );
  return (
    <>
      {pivot.cells.some(isMixed) && (
        <Notice>
          Some cells mix training rollouts with an eval's rows. To keep them apart, split or filter by kind.
        </Notice>
      )}
      <Panel
        title={measure}
        aside={split && matrix.columns.length <= 24 && <Legend names={matrix.columns.map(keyLabel)} />}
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
                  <th key={index} scope="col" title={split ? keyLabel(column) : undefined}>
                    {split ? headings[index] : measure}
                  </th>
                ))}
              </tr>
            </thead>
            <tbody>
              {matrix.rows.map(({ keys, cells }, line) => (
                <tr key={JSON.stringify(keys)}>
                  {keys.map((key, index) => (
                    <th key={index} scope="row" title={keyLabel(key)}>
                      {labels[index]?.[line]}
                    </th>
                  ))}
                  {cells.map((cell, index) => (
                    <td key={index}>
                      {cell ? (
                        <CellView cell={cell} href={tableUrl(cell)} aggregate={settings.aggregate} />
                      ) : (
                        <span className="faint">no rows</span>
                      )}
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
  const selection = selectionOf(url);
  const fields = useFields(selection);
  const params = Object.keys(DEFAULTS).map((name) => [name, settings[name as keyof Settings]]);
  const query = useApi<Pivot>(["rows"], "pivot", {
    ...Object.fromEntries(params.filter(([, value]) => value !== NONE)),
    ...selection,
  });
  return (
    <main className="page">
      <Title text="Pivot" />
      <header className="page-head">
        <div className="grow">
          <h1>Pivot</h1>
          <div className="meta">Any field against any other. Unscored rows count in no score.</div>
        </div>
        <Link href={withParams("/table", selection)} className="button">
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
        <QuickFilters all />
      </div>
      <Loaded query={query}>{(pivot) => <Results pivot={pivot} settings={settings} />}</Loaded>
    </main>
  );
}
