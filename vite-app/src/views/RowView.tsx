import { ChevronRight } from "lucide-react";
import { Link, useLocation } from "wouter";
import type { RowSummary } from "../api/types";
import { Title } from "../components/Shell";
import { OpenRowLabel } from "../labels/LabelBar";
import { rowUrl, runUrl, useUrlState, withParams } from "../lib/url";
import { rowTitle, Transcript, useRow, ViewTabs } from "../transcript/Transcript";

const inItsRun = ({ experiment_id, rollout_id, step, row_index }: RowSummary) =>
  runUrl(experiment_id, { row: rollout_id, step, at: step === null ? row_index : null });

/** One transcript as a page of its own. */
export function RowView({ id }: { id: string }) {
  const [, navigate] = useLocation();
  const [{ view }] = useUrlState();
  const detail = useRow(id).data;
  return (
    <main className="page">
      <Title text={id} />
      <section className="card fill reading">
        {detail && (
          <div className="toolbar" style={{ paddingLeft: 20 }}>
            <Link href={inItsRun(detail.summary)} className="link">
              {detail.summary.name}
            </Link>
            <ChevronRight className="faint" />
            <h2 className="grow clip">
              {rowTitle(detail.summary)}&ensp;<span className="faint mono">{id}</span>
            </h2>
            <ViewTabs detail={detail} />
          </div>
        )}
        <Transcript id={id} onSibling={(row) => navigate(withParams(rowUrl(row.rollout_id), { view }))} />
        <OpenRowLabel id={id} />
      </section>
    </main>
  );
}
