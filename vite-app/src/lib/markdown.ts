/** Getting a model's text ready for a Markdown renderer without changing what it says. */

const CODE = /(```[\s\S]*?(?:```|$)|`[^`\n]+`)/;
// A lone dollar opens maths by Pandoc's rule, which leaves "$5 and $10" alone.
const MATHS = /\$\$([\s\S]+?)\$\$|\\\[([\s\S]+?)\\\]|\\\((.+?)\\\)|(?<![\\\w$])\$(?=\S)([^$\n]*[^\s\\$])\$(?!\d)/g;
const BOXED = /\\boxed\{(?:[^{}]|\{[^{}]*\})*\}/g;

function protectProse(text: string): string {
  return text
    .replace(/(?<=[\p{L}\p{N})])\*+(?=[\p{L}\p{N}(])/gu, (stars) => stars.replaceAll("*", "\\*")) // 2*3*4
    .replace(/^(#{4}) (?=[-$]?\d[\d,.]*\s*$)/gm, "\\$1 ") // "#### 42" marks an answer, and is no heading.
    .replace(/^(-?\d+)([.)])(?=\s*$)/gm, "$1\\$2") // "42." is no empty list.
    .replace(/^( {0,3})\[(?=[^\]\n]+\]:)/gm, "$1\\[") // "[Answer]: 42" would vanish as a link's definition.
    .replace(/<(?=[A-Za-z/!?])(?!https?:)/g, "\\<") // Markdown goes on inside <answer> tags.
    .replace(BOXED, (box) => `$$${box}$$`);
}

function prepareText(text: string): string {
  let result = "";
  let end = 0;
  for (const match of text.matchAll(MATHS)) {
    const before = text.slice(end, match.index);
    end = match.index + match[0].length;
    const display = match[1] ?? match[2];
    const formula = (display ?? match[3] ?? match[4] ?? "").trim().replace(/\s*\n\s*/g, " ");
    const indent = /(?:^|\n)([ \t]*)$/.exec(text.slice(0, match.index))?.[1];
    const alone = display !== undefined && indent !== undefined && /^[ \t]*(\n|$)/.test(text.slice(end));
    result += protectProse(before) + (alone ? `$$\n${indent}${formula}\n${indent}$$` : `$$${formula}$$`);
  }
  return result + protectProse(text.slice(end));
}

/** Every way of writing maths becomes `$$…$$`, the only one that the renderer is told to read. */
export const prepareMarkdown = (text: string) =>
  text
    .split(CODE)
    .map((part, index) => (index % 2 ? part : prepareText(part)))
    .join("");

/** Pictures that are in the row itself and cannot hold a script. Anything else would be a request. */
export const isEmbeddedImage = (url: string) => /^data:image\/(png|jpe?g|gif|webp|avif|bmp)[;,]/i.test(url);

export const isWebAddress = (url: string) => /^https?:\/\//i.test(url);
