import fc from "fast-check";

export const SEEDED = { seed: 1 };

const MARKS = String.raw`* ** _ __ > >= < = + - / ^ ~ ~~ | |-| $ $$ \ \( \) \[ \] [ ] ( ) ![ ]( ]: [^ # ## &#49; &lt; % . ! : " --- <b>`;
const PIECES = [
  ...MARKS.split(" "),
  ...["\n", "\n", "\n\n", " ", " ", "    ", "\t", "`", "```", "\n- ", "\n1. ", "\n1945. ", "\n007) ", "\ufffc"],
  ...["0", "18", "3.14", "x", "word", "https://a.invalid/42", "\\boxed{7}", "\\phantom{5}", "\n|a|\n|-|\n"],
];

/** Text that is thick with what Markdown and TeX treat as syntax. */
export const TEXTS = fc
  .array(fc.constantFrom(...PIECES), { maxLength: 16, size: "max" })
  .map((parts) => parts.join(""));

/** What a reader sees of some markup. A formula is drawn later, so it counts as its TeX. */
export const textOf = (html: string) =>
  html
    .replace(/<span class="formula" title="([^"]*)">/g, "$1")
    .replace(/<[^>]+>/g, "")
    .replaceAll("&lt;", "<")
    .replaceAll("&gt;", ">")
    .replaceAll("&quot;", '"')
    .replaceAll("&#x27;", "'")
    .replaceAll("&amp;", "&");
