import { Fragment } from "react";
import type { Message } from "../api/types";
import { Loaded } from "../components/States";
import { Words } from "../components/Words";
import { readPart } from "../lib/transcript";
import { useRow } from "./Transcript";

function textOf({ content, tool_calls }: Message): string {
  const parts = Array.isArray(content) ? content.map(readPart) : [{ text: content ?? "" }];
  const calls = (tool_calls ?? []).map(({ function: call }) => `${call.name}(${call.arguments})`);
  return [...parts.map((part) => ("text" in part ? part.text : `[${part.kind}]`)), ...calls].filter(Boolean).join("\n");
}

const SIDES: Record<string, (role: string) => boolean> = {
  "System prompt": (role) => role === "system" || role === "developer",
  Prompts: (role) => role === "user",
  Answers: (role) => role === "assistant",
  "Tool results": (role) => role === "tool",
};

/** Two rollouts as one text, role by role. */
export function Differences({ a, b }: { a: string; b: string }) {
  const [first, second] = [useRow(a), useRow(b)];
  return (
    <Loaded query={first.data ? second : first}>
      {() => (
        <div className="scroll">
          <div className="transcript">
            <div className="words">
              <del>only in A</del> <ins>only in B</ins>
            </div>
            {Object.entries(SIDES).map(([title, belongs]) => {
              const [before = "", after = ""] = [first, second].map(({ data }) =>
                (data?.row.messages ?? [])
                  .filter(({ role }) => belongs(role))
                  .map(textOf)
                  .join("\n\n"),
              );
              if (!before && !after) return null;
              return (
                <Fragment key={title}>
                  <h3>
                    {title} {before === after && <span className="badge muted">Unchanged</span>}
                  </h3>
                  {before === after ? (
                    <p className="muted clip">{before.slice(0, 400)}</p>
                  ) : (
                    <Words before={before} after={after} />
                  )}
                </Fragment>
              );
            })}
          </div>
        </div>
      )}
    </Loaded>
  );
}
