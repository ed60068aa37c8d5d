import { Box, Clock, GitCompareArrows, Hash, SlidersHorizontal, Table2 } from "lucide-react";
import { Link } from "wouter";
import { runPath, useApi, useProgress } from "../api/client";
import type { Experiment } from "../api/types";
import { Segments } from "../components/Controls";
import { CLOSED } from "../components/Filters";
import { RunStatus } from "../components/Marks";
import { RowBrowser } from "../components/RowBrowser";
import { RunPanels } from "../components/RunPanels";
import { Title } from "../components/Shell";
import { Loaded, Notice } from "../components/States";
import { Agreement } from "../labels/Agreement";
import { Dataset } from "../labels/Dataset";
import { Queue } from "../labels/Queue";
import { addFilters, selectionOf } from "../lib/filters";
import { duration, moment } from "../lib/format";
import { caseOf, settingsOf, validates } from "../lib/runs";
import { runUrl, useUrlState, withParams } from "../lib/url";
import { Training } from "./Training";

const TRAINING_TABS = [
  { value: "", label: "Steps" },
  { value: "rows", label: "All rollouts" },
];

const EVAL_TABS = [
  { value: "", label: "Rows" },
  { value: "label", label: "Label" },
  { value: "agreement", label: "Agreement" },
];

function Heading({ run }: { run: Experiment }) {
  const [url, update] = useUrlState();
  const { tab = "" } = url;
  const settings = [run.fingerprint?._label, caseOf(run), settingsOf(run)].filter(Boolean).join(" · ");
  const filterConfig = addFilters(url.filterConfig, [
    { field: "experiment_id", operator: "==", value: run.experiment_id },
  ]);
  const training = run.kind === "training";
  const trained = validates(run);
  return (
    <header className="page-head">
      <div className="grow">
        <div className="inline" style={{ gap: 10 }}>
          <h1 className="clip" style={{ flex: "0 0 auto", maxWidth: "70%" }}>
            <Link href={withParams("/", { eval: run.name })} title="All runs of this eval">
              {run.name}
            </Link>
          </h1>
          <RunStatus run={run} />
          <span className="muted clip" title={run.description ?? undefined}>
            {run.description?.split("\n")[0]}
          </span>
        </div>
        <div className="meta">
          {run.model && (
            <span className="shrinks" title={run.model}>
              <Box />
              <span className="clip">{run.model}</span>
            </span>
          )}
          {settings && (
            <span className="shrinks" title={settings}>
              <SlidersHorizontal />
              <span className="clip">{settings}</span>
            </span>
          )}
          <span>
            <Clock />
            {moment(run.created_at)}
            {run.duration_seconds != null && `, took ${duration(run.duration_seconds)}`}
          </span>
          <span>
            <Hash />
            {run.experiment_id}
          </span>
          {trained && (
            <Link href={runUrl(trained)} className="link">
              Validation of {trained}
            </Link>
          )}
          {run.rescored_from && (
            <Link href={runUrl(run.rescored_from)} className="link">
              Scored again from {run.rescored_from}
            </Link>
          )}
        </div>
      </div>
      <Segments
        label={training ? "Training view" : "View"}
        value={tab}
        options={training ? TRAINING_TABS : EVAL_TABS}
        onChange={(next) => update({ tab: next, ...CLOSED }, { push: true })}
      />
      <Dataset run={run.experiment_id} />
      <Link
        href={withParams("/pivot", {
          ...selectionOf(url),
          filterConfig,
          rows: training ? "step" : "outcome",
          then_by: "none",
          columns: "none",
        })}
        className="button"
      >
        <Table2 />
        Pivot
      </Link>
      {!training && (
        <Link href={`/compare/${encodeURIComponent(run.experiment_id)}`} className="button">
          <GitCompareArrows />
          Compare
        </Link>
      )}
    </header>
  );
}

function Rows({ run }: { run: Experiment }) {
  const progress = useProgress(run);
  return (
    <>
      <RunPanels run={run} progress={progress} />
      <RowBrowser run={run} progress={progress} />
    </>
  );
}

function Body({ run }: { run: Experiment }) {
  const [{ tab }] = useUrlState();
  if (run.kind === "training" && tab !== "rows") return <Training run={run} />;
  if (tab === "label") return <Queue key={run.experiment_id} run={run} />;
  return tab === "agreement" ? <Agreement run={run} /> : <Rows run={run} />;
}

export function RunView({ id }: { id: string }) {
  const query = useApi<Experiment>(["runs"], runPath(id));
  return (
    <main className="page">
      <Loaded query={query}>
        {(run) => (
          <>
            <Title text={run.name} />
            <Heading run={run} />
            {run.failures && run.failures.length > 0 ? (
              <Notice failure>{run.failures.join("\n")}</Notice>
            ) : (
              run.status === "aborted" && (
                <Notice>This run stopped before its end, so its figures cover only the rows that finished.</Notice>
              )
            )}
            {Boolean(run.summary?.remarks?.length) && <Notice>{run.summary?.remarks?.join("\n")}</Notice>}
            <Body run={run} />
          </>
        )}
      </Loaded>
    </main>
  );
}
