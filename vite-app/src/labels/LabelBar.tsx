import { useQuery } from "@tanstack/react-query";
import { Check, Eraser, X } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { ApiError, queryClient } from "../api/client";
import { IconButton } from "../components/Controls";
import { Notice } from "../components/States";
import { useKeys } from "../lib/keys";
import { useRow } from "../transcript/Transcript";
import { labelQuery, putLabel } from "./api";

const CONFLICT = 409;
const LONGEST_NOTE = 10_000;

/** A verdict, null to remove the label, or "note" to save the note under the verdict that it has. */
type Choice = boolean | null | "note";

export type Status = "saved" | "saving" | "unsaved";

interface Props {
  id: string;
  drawn?: boolean;
  onChosen?: () => void;
  onStatus?: (status: Status) => void;
}

/** One rollout's label. Give it the id as its key, so that a note never moves to another row. */
export function LabelBar({ id, drawn = false, onChosen, onStatus }: Props) {
  const options = labelQuery(id);
  const { data } = useQuery(options);
  const label = data?.label;
  const [draft, setDraft] = useState<string>();
  const [failure, setFailure] = useState<string>();
  const [saving, setSaving] = useState(0);
  const input = useRef<HTMLInputElement>(null);
  const lastSave = useRef(Promise.resolve());
  // The label that a save replaces. It stands still under a draft, so that another tab's note is not lost unseen.
  const seen = useRef(label);
  const busy = draft !== undefined || saving > 0;
  useEffect(() => {
    if (!busy) seen.current = label;
  }, [label, busy]);
  const status = saving > 0 ? "saving" : busy || failure ? "unsaved" : "saved";
  useEffect(() => onStatus?.(status), [onStatus, status]);

  async function store(choice: Choice) {
    const passed = choice === "note" ? seen.current?.passed : choice;
    if (passed === undefined) return;
    try {
      const note = draft ?? seen.current?.note ?? "";
      const state = await putLabel(id, { passed, note, drawn_at_random: drawn, replaces: seen.current?.labelled_at });
      seen.current = state.label;
      await queryClient.cancelQueries(options);
      queryClient.setQueryData(options.queryKey, state);
      setDraft((now) => (now === draft ? undefined : now));
      setFailure(undefined);
      if (typeof choice === "boolean") onChosen?.();
    } catch (error) {
      const reason = error instanceof ApiError ? error.message : "The server does not answer, so this was not saved.";
      if (error instanceof ApiError && error.status === CONFLICT)
        seen.current = (await queryClient.fetchQuery(options).catch(() => data))?.label;
      setFailure(`${reason} Choose again to save it.`);
    }
  }

  function save(choice: Choice) {
    if (data?.read_only) return;
    setSaving((count) => count + 1);
    lastSave.current = lastSave.current.then(() => store(choice)).finally(() => setSaving((count) => count - 1));
  }

  useKeys({ p: () => save(true), f: () => save(false), u: () => save(null), n: () => input.current?.focus() });
  const locked = Boolean(data?.read_only);
  const stored = label ? (label.drawn_at_random ? "Saved, drawn at random" : "Saved, not drawn at random") : "No label";
  return (
    <section className="label-bar" aria-label="Your label">
      {failure && <Notice failure>{failure}</Notice>}
      {data?.read_only && <p className="muted">{data.read_only.replaceAll("`", "")}</p>}
      <div className="inline">
        {[true, false].map((passed) => (
          <button
            key={String(passed)}
            type="button"
            className={`button ${passed ? "pass" : "fail"}`}
            aria-pressed={label?.passed === passed}
            disabled={locked}
            onClick={() => save(passed)}
          >
            {passed ? <Check /> : <X />}
            {passed ? "Pass" : "Fail"}
            <kbd aria-hidden>{passed ? "p" : "f"}</kbd>
          </button>
        ))}
        <input
          ref={input}
          className="field grow"
          aria-label="Note"
          placeholder="Note (n)"
          maxLength={LONGEST_NOTE}
          readOnly={locked}
          value={draft ?? label?.note ?? ""}
          onChange={(event) => setDraft(event.target.value)}
          onBlur={() => draft !== undefined && !failure && save("note")}
          onKeyDown={({ key, nativeEvent }) =>
            ["Enter", "Escape"].includes(key) && !nativeEvent.isComposing && input.current?.blur()
          }
        />
        <output className="faint">
          {{ saving: "Saving", unsaved: "Not saved yet", saved: data && stored }[status]}
        </output>
        <IconButton icon={Eraser} label="Remove the label (u)" disabled={locked || !label} onClick={() => save(null)} />
      </div>
    </section>
  );
}

/** The label of the transcript on screen, which is still the previous row's while the next one loads. */
export function OpenRowLabel({ id }: { id: string }) {
  const row = useRow(id).data?.summary;
  return row && row.outcome !== "running" ? <LabelBar key={row.rollout_id} id={row.rollout_id} /> : null;
}
