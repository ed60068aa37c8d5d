import { useQuery } from "@tanstack/react-query";
import { CheckCheck, EyeOff } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { useLocation } from "wouter";
import { apiQuery, runPath, useApi } from "../api/client";
import type { Experiment } from "../api/types";
import { Empty, Loaded, Notice } from "../components/States";
import { asText, count, plural } from "../lib/format";
import { useKeys } from "../lib/keys";
import { rowUrl } from "../lib/url";
import { Fold, Messages } from "../transcript/Messages";
import { useRow } from "../transcript/Transcript";
import { Verdict } from "../transcript/Verdict";
import type { BlindRow, Draw, LabelCounts } from "./api";
import { LabelBar, type Status } from "./LabelBar";

function Revealed({ id }: { id: string }) {
  const [, navigate] = useLocation();
  return (
    <Loaded query={useRow(id)}>
      {(detail) => <Verdict detail={detail} onSibling={(row) => navigate(rowUrl(row.rollout_id))} />}
    </Loaded>
  );
}

function Drawn({ row, atRandom, onNext }: { row: BlindRow; atRandom: boolean; onNext: () => void }) {
  const [chosen, setChosen] = useState(false);
  const [status, setStatus] = useState<Status>("saved");
  const [leaving, setLeaving] = useState(false);
  const scroller = useRef<HTMLDivElement>(null);
  useEffect(() => scroller.current?.focus({ preventScroll: true }), []);
  // No row can be skipped, since the hard ones would be. A quick typist's `j` waits for the save before it.
  const next = () => setLeaving(true);
  useEffect(() => {
    if (!leaving || status === "saving") return;
    setLeaving(false);
    if (chosen && status === "saved") onNext();
  }, [leaving, status, chosen, onNext]);
  useKeys({ j: next, Enter: next });
  return (
    <>
      <div className="scroll" ref={scroller} tabIndex={-1}>
        <div className="transcript">
          {row.tools && row.tools.length > 0 && (
            <Fold label={`${plural(row.tools.length, "tool")} offered`}>
              <pre>{asText(row.tools)}</pre>
            </Fold>
          )}
          <Messages messages={row.messages} plain={false} />
          {row.expected !== null && (
            <section className="verdict">
              <dl>
                <dt>Expected</dt>
                <dd>{row.expected}</dd>
              </dl>
            </section>
          )}
        </div>
      </div>
      <div className="reveal">
        {chosen ? (
          <>
            <Revealed id={row.rollout_id} />
            <button type="button" className="button primary" onClick={next}>
              Next (j)
            </button>
          </>
        ) : (
          <span className="inline muted">
            <EyeOff /> The score and its reason are hidden until you choose.
          </span>
        )}
      </div>
      <LabelBar id={row.rollout_id} drawn={atRandom} onChosen={() => setChosen(true)} onStatus={setStatus} />
    </>
  );
}

/** A run's rows in random order, each without its score until it has a label. */
export function Queue({ run }: { run: Experiment }) {
  const id = run.experiment_id;
  const [turn, setTurn] = useState(0);
  const counts = useApi<LabelCounts>([`run:${id}`], runPath(id, "/labels/count")).data;
  const request = apiQuery<Draw>([`run:${id}`], runPath(id, "/draw"));
  const query = useQuery({
    ...request,
    queryKey: [...request.queryKey, String(turn)],
    gcTime: 0,
    // Asking again draws again, so a row that is being read outlasts every change and reconnection.
    enabled: ({ state }) => !state.data?.row,
  });
  return (
    <section className="card fill reading" aria-label="Queue">
      <div className="toolbar" style={{ paddingLeft: 20 }}>
        <h2 className="grow">Does this answer pass?</h2>
        {counts && (
          <output className="muted num">
            {plural(counts.labelled, "label")}, {count(counts.drawn_at_random)} drawn at random
          </output>
        )}
      </div>
      <Loaded query={query}>
        {({ row, at_random }) =>
          row ? (
            <>
              {!at_random && (
                <Notice>
                  The rows that end first are no fair sample, so until the run ends a label counts as not drawn at
                  random.
                </Notice>
              )}
              <Drawn key={turn} row={row} atRandom={at_random} onNext={() => setTurn(turn + 1)} />
            </>
          ) : (
            <Empty icon={CheckCheck} title="No scored row is left to label">
              {!at_random && <p>More appear here as they are scored.</p>}
            </Empty>
          )
        }
      </Loaded>
    </section>
  );
}
