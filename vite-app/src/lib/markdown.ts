/** Drawing a model's text as Markdown without changing what it says. Whatever is in doubt stays as it was written. */
import type { Nodes, Parent, Root, RootContent } from "mdast";
import type { Processor } from "unified";

/** Stands in for a formula while the rest is parsed, so that neither can disturb the other. */
const HELD = "\ufffc";
const CODE = /```[\s\S]*?(?:```|$)|`[^`\n]+`/;
// A lone dollar opens maths by Pandoc's rule, which leaves "$5 and $10" alone.
const DOLLARS = /(?<![\\\w$])(?:\$\$([\s\S]+?)\$\$|\$(?=\S)([^$\n]*[^\s\\$])\$)(?![\w$])/;
const BRACKETS = /(?<![^\s(*])(?:\\\[([\s\S]+?)\\\]|\\\((.+?)\\\))(?=$|[\s.,;:!)-]|\*\*)/;
const BOXED = /\\boxed\{(?:[^{}]|\{[^{}]*\})*\}/;
const MATHS = new RegExp([HELD, ...[CODE, DOLLARS, BRACKETS, BOXED].map((part) => part.source)].join("|"), "g");
const LIKE_A_PATTERN = /\\[bdswBDSW](?![a-zA-Z])|\.[*+]|\[\^|[a-z]-z\]|[A-Z]-Z\]|0-9|^\^|[+*?]$/;
/** TeX that would hide or move some of its own text. */
const HIDES =
  /(?<!\\)%|\\(?:[hv]?phantom|[gex]?def|let|(?:re)?newcommand|(?:text)?color|[hm]?kern|hspace|\w*lap|char|tag)/;
const SIGNS = /[\p{N}<>=+/^_\\$%&~!\ufffc]/gu;

/** Each of these takes away characters that more often mean something else: `>= 18`, `f[i](x)`, `\d`, `<answer>`. */
const NOT_MARKDOWN = `autolink blockQuote characterEscape characterReference definition gfmFootnoteCall
  gfmFootnoteDefinition gfmPotentialFootnoteCall hardBreakEscape htmlFlow htmlText labelStartLink setextUnderline
  strikethrough tasklistCheck`.split(/\s+/);

interface Formula {
  written: string;
  tex: string;
  display: boolean;
}

export function holdFormulas(text: string, isMaths: (tex: string) => boolean) {
  const formulas: Formula[] = [];
  const source = text.replace(MATHS, (written, block, dollar, bracket, paren) => {
    const tex = (block ?? dollar ?? bracket ?? paren ?? written).trim();
    const doubtful = written[0] === "`" || written.includes(HELD) || LIKE_A_PATTERN.test(tex) || HIDES.test(tex);
    if (doubtful || !isMaths(tex)) {
      for (const _ of written.matchAll(/\ufffc/g)) formulas.push({ written: HELD, tex: "", display: false });
      return written;
    }
    formulas.push({ written, tex, display: (block ?? bracket) !== undefined });
    return HELD;
  });
  return { source, formulas };
}

const words = (value: string): RootContent => ({ type: "text", value });
const element = (hName: string, className: string, value: string) =>
  ({
    type: "emphasis",
    children: [words(value)],
    data: { hName, hProperties: { className: [className] } },
  }) as RootContent;
const signsOf = (text: string) => text.match(SIGNS)?.join("") ?? "";

/** What a node is replaced by, once the marks that Markdown would have swallowed are back. */
function keepMarks(node: RootContent, source: string): RootContent[] {
  const [start = 0, end = 0] = [node.position?.start.offset, node.position?.end.offset];
  const written = source.slice(start, end);
  if ("children" in node) (node as Parent).children = node.children.flatMap((child) => keepMarks(child, source));
  switch (node.type) {
    case "emphasis":
    case "strong": {
      const mark = written.slice(0, node.type === "strong" ? 2 : 1);
      const opens = /^\**$|[\s("']\**$|[\u3000-\u9fff]$/.test(source.slice(Math.max(0, start - 3), start));
      const closes = /^\**($|[\s.,;:!?)"'\u2014\u3000-\u9fff\uff00-\uffef])/.test(source.slice(end, end + 3));
      const isGlob = /^\*+[.,)/]|[\s,/(]\*+$/.test(written);
      const meant = mark[0] === "*" && opens && closes && !isGlob;
      return meant ? [node] : [words(mark), ...node.children, words(mark)];
    }
    case "listItem": {
      const marker = element("span", "marker", /^\s*(\d+[.)]|[-+*])/.exec(written)?.[1] ?? "");
      (node as Parent).children = [marker, { type: "blockquote", children: node.children, data: { hName: "div" } }];
      return [node];
    }
    case "heading":
      // "#### 42" marks an answer.
      return /\p{L}/u.test(written) && !/#\s*$/.test(written) ? [node] : [element("p", "", written)];
    case "thematicBreak":
      return written.startsWith("---") ? [node] : [element("p", "", written)];
    case "code": {
      const info = [node.lang, node.meta].filter(Boolean).join(" ");
      return /[^a-z]/i.test(info) ? [element("div", "faint", info), node] : [node];
    }
    case "table":
      // Cells beyond the heading's would be dropped.
      return node.children.some((row) => row.children.length > (node.align?.length ?? 0))
        ? [element("p", "", written)]
        : [node];
    case "image":
      return written.includes(HELD) || node.title ? [words(written)] : [words(node.alt ?? ""), { ...node, alt: "" }];
    default:
      return [node];
  }
}

function shownText(node: Nodes): string {
  if (node.type === "image") return `!${node.url}`;
  return "value" in node ? node.value : "children" in node ? node.children.map(shownText).join("") : "";
}

function putBack(node: RootContent, next: () => Formula): RootContent[] {
  if (node.type === "code" || node.type === "inlineCode")
    node.value = node.value.replaceAll(HELD, () => next().written);
  if ("children" in node) (node as Parent).children = node.children.flatMap((child) => putBack(child, next));
  if (node.type !== "text") return [node];
  return node.value.split(HELD).flatMap((part, index) => {
    if (index === 0) return [words(part)];
    const { tex, display } = next();
    return [tex ? element("var", display ? "display" : "inline", tex) : words(HELD), words(part)];
  });
}

/** A remark plugin. Each block is checked against its source, and shown as that if a digit or a sign has gone. */
export function faithful(this: Processor, { source, formulas }: ReturnType<typeof holdFormulas>) {
  const data = this.data() as { micromarkExtensions?: unknown[] };
  data.micromarkExtensions = [...(data.micromarkExtensions ?? []), { disable: { null: NOT_MARKDOWN } }];
  return (root: Root) => {
    const waiting = formulas.toReversed();
    root.children = root.children
      .flatMap((block) => {
        const written = source.slice(block.position?.start.offset, block.position?.end.offset);
        const drawn = keepMarks(block, source);
        return signsOf(drawn.map(shownText).join("")) === signsOf(written) ? drawn : [element("p", "", written)];
      })
      .flatMap((block) => putBack(block, () => waiting.pop() as Formula));
  };
}
