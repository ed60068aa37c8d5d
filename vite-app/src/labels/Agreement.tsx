import { Scale } from "lucide-react";
import { Link } from "wouter";
import { ApiError, runPath, useApi } from "../api/client";
import type { Experiment } from "../api/types";
import { Facts, Panel } from "../components/Controls";
import { Interval, ScoreBadge } from "../components/Marks";
import { Empty, Loaded, Notice } from "../components/States";
import { count, mean, percent, plural, range } from "../lib/format";
import { rowUrl, runUrl, useUrlState } from "../lib/url";
import type { Report } from "./api";

const NO_LABELS = 409;
const CHANGES = { rose: "Agreement rose", fell: "Agreement fell", inconclusive: "No clear change in agreement" };

const shares = (share: number, low: number, high: number) => `${percent(share)} (${percent(low)} to ${percent(high)})`;
const rate = (of: Report["false_pass_rate"]) =>
  of && `${count(of.count)} of ${count(of.total)}, ${shares(of.rate, of.ci_low, of.ci_high)}`;

function Figures({ report }: { report: Report }) {
  const { corrected, confusion } = report;
  return (
    <div className="panels">
      <Panel title="Score, corrected for the judge's errors">
        <div className="figure num">
          {mean(corrected.score)}
          <small>95% interval {range(corrected.ci_low, corrected.ci_high)}</small>
        </div>
        <div className="inline">
          <Interval value={corrected.score} low={corrected.ci_low} high={corrected.ci_high} domain={[0, 1]} />
        </div>
        <Facts
          facts={[
            ["The judge alone", `${mean(report.judge_score)} on ${plural(report.scored, "row")}`],
            [
              "The labels alone",
              `${mean(corrected.labels_score)} (${range(corrected.labels_ci_low, corrected.labels_ci_high)}) on ${plural(corrected.labels, "label")}`,
            ],
          ]}
        />
      </Panel>
      <Panel title="Agreement">
        <div className="figure num">
          {percent(report.agreement)}
          <small>
            95% interval {percent(report.agreement_ci_low)} to {percent(report.agreement_ci_high)}
          </small>
        </div>
        <Facts
          facts={[
            ["Labels", count(report.labels)],
            ["Kappa", report.kappa === null ? "undefined" : mean(report.kappa, 2)],
            ["False passes", rate(report.false_pass_rate)],
            ["False fails", rate(report.false_fail_rate)],
          ]}
        />
      </Panel>
      <Panel title="Confusion matrix">
        <table className="plain figures">
          <thead>
            <tr>
              <td />
              <th>Judge passed</th>
              <th>Judge failed</th>
            </tr>
          </thead>
          <tbody>
            <tr>
              <th>Labelled pass</th>
              <td>{count(confusion.true_passes)}</td>
              <td className={confusion.false_fails ? "bad" : ""}>{count(confusion.false_fails)}</td>
            </tr>
            <tr>
              <th>Labelled fail</th>
              <td className={confusion.false_passes ? "bad" : ""}>{count(confusion.false_passes)}</td>
              <td>{count(confusion.true_fails)}</td>
            </tr>
          </tbody>
        </table>
      </Panel>
    </div>
  );
}

function Rescored({ change }: { change: NonNullable<Report["rescored"]> }) {
  const source = (
    <Link href={runUrl(change.experiment_id, { tab: "agreement" })} className="link">
      {change.experiment_id}
    </Link>
  );
  return (
    <Panel title={`${CHANGES[change.verdict]} since`} aside={source}>
      <Facts
        facts={[
          ["Agreement", `${percent(change.agreement_before)} → ${percent(change.agreement_after)}`],
          ["Kappa", `${mean(change.kappa_before, 2)} → ${mean(change.kappa_after, 2)}`],
          ["Now right", count(change.mended)],
          ["Now wrong", count(change.broken)],
          ["Labels", count(change.labels)],
          ["p", mean(change.p_value)],
        ]}
      />
    </Panel>
  );
}

function Disagreements({ report: { disagreements, confusion, pass_at } }: { report: Report }) {
  const [, update] = useUrlState();
  const total = confusion.false_passes + confusion.false_fails;
  return (
    <section className="card fill" aria-label="Disagreements">
      <div className="toolbar">
        <h2 className="grow">
          {disagreements.length < total && `The first ${count(disagreements.length)} of `}
          {plural(total, "disagreement")}
        </h2>
        <label className="muted">
          The judge passes a score of at least
          <input
            key={pass_at}
            className="field pass-at"
            type="number"
            step="any"
            defaultValue={pass_at}
            onBlur={(event) => update({ pass_at: event.target.value })}
            onKeyDown={(event) => event.key === "Enter" && event.currentTarget.blur()}
          />
        </label>
      </div>
      <div className="scroll">
        <table className="plain disagreements">
          <thead>
            <tr>
              {["Question", "Answer", "Score", "The judge's reason", "Label", "Note"].map((name) => (
                <th key={name}>{name}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {disagreements.map((row) => (
              <tr key={row.rollout_id}>
                <td>
                  <Link href={rowUrl(row.rollout_id)} className="link">
                    {row.question || row.rollout_id}
                  </Link>
                </td>
                <td>{row.answer}</td>
                <td>
                  <ScoreBadge value={row.score} />
                </td>
                <td>{row.reason}</td>
                <td>
                  <span className={row.label ? "badge good" : "badge bad"}>{row.label ? "Pass" : "Fail"}</span>
                </td>
                <td>{row.note}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </section>
  );
}

/** What `ep agree` prints. */
export function Agreement({ run }: { run: Experiment }) {
  const [{ pass_at }] = useUrlState();
  const id = run.experiment_id;
  const query = useApi<Report>([`run:${id}`], runPath(id, "/agreement"), { pass_at });
  if (query.error instanceof ApiError && query.error.status === NO_LABELS) {
    return (
      <Empty icon={Scale} title="The judge cannot be checked yet">
        <p>{query.error.message.replaceAll("`", "")}</p>
        <Link href={runUrl(id, { tab: "label" })} className="button primary">
          Label some rows
        </Link>
      </Empty>
    );
  }
  return (
    <Loaded query={query}>
      {(report) => (
        <>
          {report.warnings.length > 0 && <Notice>{report.warnings.join("\n")}</Notice>}
          <Figures report={report} />
          {report.rescored && <Rescored change={report.rescored} />}
          <Disagreements report={report} />
        </>
      )}
    </Loaded>
  );
}
