import { useMemo } from "react";
import { changedWords } from "../lib/words";

/** The words that differ between two texts. */
export function Words({ before, after }: { before: string; after: string }) {
  const stretches = useMemo(() => changedWords(before, after), [before, after]);
  return (
    <div className="words">
      {stretches.map(({ kind, text }, index) => {
        if (kind === "skipped") {
          return (
            <span key={index} className="faint" title={text.slice(0, 2000)}>
              {" […] "}
            </span>
          );
        }
        const Tag = kind === "removed" ? "del" : kind === "added" ? "ins" : "span";
        return <Tag key={index}>{kind === "same" || text.trim() ? text : text.replaceAll("\n", "↵\n")}</Tag>;
      })}
    </div>
  );
}
