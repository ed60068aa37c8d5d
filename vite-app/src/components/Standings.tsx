import type { ReactNode } from "react";
import type { Slice, Standing, Standings } from "../api/types";
import { CostChart, Legend, seriesColour } from "../charts/series";
import { fieldLabel } from "../lib/filters";
import { domainOf, plural } from "../lib/format";
import { toldApart } from "../lib/labels";
import { expenseOf, fixed, interval, perThousand, pValue, VERDICTS } from "../lib/standings";
import { useUrlState } from "../lib/url";
import { Panel } from "./Controls";
import { Interval } from "./Marks";
import { Notice } from "./States";

const TONES = { best: "good", worse: "bad", inconclusive: "muted" };
const LONGEST_NAME = 38;

interface Props {
  found: Standings;
  /** Makes a run's name a link, where there is a page to lead to. */
  link?: (standing: Standing, name: string) => ReactNode;
}

/** Runs side by side: score against cost, then the figures, for all questions and for each value of a field. */
export function StandingsView({ found: { overall, slices, by, warnings }, link = (_, name) => name }: Props) {
  const [url, update] = useUrlState();
  const runs = overall.standings.map((standing) => standing.run);
  const names = toldApart(
    overall.standings.map((standing) => standing.name),
    LONGEST_NAME,
  );
  const colourOf = (standing: Standing) => seriesColour(runs.indexOf(standing.run));
  const allRoles = [...new Set(overall.standings.flatMap((standing) => Object.keys(standing.cost_by_role)))];
  const roles = allRoles.length > 1 ? allRoles : [];
  const parts = [overall, ...slices];
  const domain = domainOf(parts.flatMap((part) => part.standings.flatMap((s) => [s.score, s.ci_low, s.ci_high])));
  const titleOf = (part: Slice) => (part === overall ? part.label : `${fieldLabel(by ?? "")} = ${part.label}`);
  const drawn = slices.find((part) => part.label === url.slice) ?? overall;
  const expense = expenseOf(drawn.standings);
  const unplaced = drawn.standings.filter((standing) => expense.of(standing) === null);
  const headings = ["Run", "Score [95%]", "", "From best", "p", "Verdict", "Cost", ...roles.map((role) => `(${role})`)];

  if (runs.length === 0) return <Notice>{warnings.join("\n")}</Notice>;

  const line = (standing: Standing) => (
    <tr key={standing.run}>
      <th scope="row" title={`${standing.name}\n${standing.run}`}>
        <span className="inline">
          <span className="dot" style={{ color: colourOf(standing) }} />
          {link(standing, names[runs.indexOf(standing.run)] ?? "")}
        </span>
      </th>
      <td>
        <strong>{fixed(standing.score, 3)}</strong> <span className="muted">{interval(standing)}</span>
      </td>
      <td className="stretch">
        <span className="inline">
          <Interval value={standing.score} low={standing.ci_low} high={standing.ci_high} domain={domain} />
        </span>
      </td>
      <td>{standing.p_value !== null && fixed(standing.difference, 3)}</td>
      <td>{pValue(standing.p_value)}</td>
      <td>
        <span className={`badge ${TONES[standing.verdict]}`}>{VERDICTS[standing.verdict]}</span>
      </td>
      <td>{perThousand(standing.cost_dollars)}</td>
      {roles.map((role) => (
        <td key={role} className="muted">
          {perThousand(Object.hasOwn(standing.cost_by_role, role) ? (standing.cost_by_role[role] ?? null) : 0)}
        </td>
      ))}
      <td>{fixed(standing.tokens, 0)}</td>
      <td>{fixed(standing.latency_median, 2, "s")}</td>
      <td>{fixed(standing.latency_p95, 2, "s")}</td>
    </tr>
  );

  return (
    <>
      {warnings.length > 0 && <Notice>{warnings.join("\n")}</Notice>}
      <Panel title={`Score against ${expense.name}`} aside={<Legend names={overall.standings.map((s) => s.name)} />}>
        {unplaced.length < runs.length && <CostChart height={200} standings={drawn.standings} colourOf={colourOf} />}
        <div className="inline">
          {slices.length > 0 && (
            <select
              aria-label="Questions in the chart"
              value={drawn === overall ? "" : drawn.label}
              onChange={(event) => update({ slice: event.target.value })}
            >
              {parts.map((part, index) => (
                <option key={index} value={part === overall ? "" : part.label}>
                  {titleOf(part)}
                </option>
              ))}
            </select>
          )}
          {unplaced.length > 0 && (
            <span className="faint">
              Not drawn, for want of a figure for {expense.name}: {unplaced.map((standing) => standing.name).join(", ")}
            </span>
          )}
        </div>
      </Panel>
      <section className="card sideways">
        <table className="plain figures" aria-label="Standings">
          <thead>
            <tr>
              {[...headings, "Tokens", "Median", "p95"].map((title) => (
                <th key={title} scope="col">
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          {parts.map((part, index) => (
            <tbody key={index}>
              <tr className="band">
                <th colSpan={headings.length + 3} scope="rowgroup">
                  {titleOf(part)}: <span className="muted">{plural(part.questions, "shared question")}</span>
                </th>
              </tr>
              {part.standings.map(line)}
            </tbody>
          ))}
        </table>
      </section>
      <p className="faint">
        Cost is in dollars for 1,000 rollouts; tokens and latency are for one. p allows for every comparison. “Not shown
        worse” does not mean equal: more questions might tell them apart.
      </p>
    </>
  );
}
