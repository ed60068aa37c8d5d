import { diffArrays } from "diff";

export interface Stretch {
  kind: "same" | "removed" | "added" | "skipped";
  text: string;
}

const WORD = /[\u0e00-\u0eff\u3040-\u9fff]|[\p{L}\p{N}\p{M}_]+|\s+|./gsu;
const CONTEXT = 80;
const MOST_EDITS = 1500;

/** The length of the first few words. Half a number would read as another number. */
function context(words: string[]): number {
  let length = 0;
  for (const word of words) {
    if (length >= CONTEXT) break;
    length += word.length;
  }
  return length;
}

/** Two texts as one, in which the words that differ are marked. A long stretch that both have is skipped. */
export function changedWords(before: string, after: string): Stretch[] {
  const parts = diffArrays(before.match(WORD) ?? [], after.match(WORD) ?? [], { maxEditLength: MOST_EDITS }) ?? [
    { value: [before], removed: true, added: false },
    { value: [after], removed: false, added: true },
  ];
  const stretches: Stretch[] = [];
  let [removed, added] = ["", ""];
  const endChange = () => {
    stretches.push({ kind: "removed", text: removed }, { kind: "added", text: added });
    [removed, added] = ["", ""];
  };
  parts.forEach((part, index) => {
    const text = part.value.join("");
    const [first, last] = [index === 0, index === parts.length - 1];
    // A shared space inside a rewritten phrase would chop it into alternating words.
    const inside = !part.added && !part.removed && text === " " && !first && !last;
    if (part.removed || inside) removed += text;
    if (part.added || inside) added += text;
    if (part.removed || part.added || inside) return;
    endChange();
    const from = first ? 0 : context(part.value);
    const to = text.length - (last ? 0 : context(part.value.toReversed()));
    if (to - from < CONTEXT) stretches.push({ kind: "same", text });
    else {
      stretches.push(
        { kind: "same", text: text.slice(0, from) },
        { kind: "skipped", text: text.slice(from, to) },
        { kind: "same", text: text.slice(to) },
      );
    }
  });
  endChange();
  return stretches.filter((stretch) => stretch.text);
}
