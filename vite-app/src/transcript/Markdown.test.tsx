import fc from "fast-check";
import { renderToStaticMarkup } from "react-dom/server";
import { expect, test } from "vitest";
import Markdown from "./Markdown";
import { SEEDED, TEXTS, textOf } from "./texts.test-data";

const html = (text: string) => renderToStaticMarkup(<Markdown text={text} />);
const visible = (text: string) => textOf(html(text)).trim();
const formulas = (text: string) => html(text).match(/class="formula"/g)?.length ?? 0;

test.each([
  "Pens cost $5 and pads cost $10.",
  "From $5-$10 each",
  "2*3*4 = 24 and 2**3**2",
  "#### 42",
  "42.",
  "[Answer]: 42",
  "<answer>42</answer>",
  "<!-- hidden -->",
  "about ~5 or ~6",
  "f[i](x)",
  ">= 18",
  "> 5 is too many",
  "__init__ and _private_",
  "f(*args, **kwargs) for *.py and a/*",
  "match .*foo.* here",
  "\\(\\d+\\)-\\[a-z\\]",
  "Use \\(\\w+\\) or \\[.*\\] or ^a$|^b$",
  "$PATH:$HOME",
  "&lt; is &#60;",
  "C:\\*.txt",
  "<script>alert(1)</script>",
  '<img src="x" onerror="alert(1)">',
])("%j is shown as it was written", (text) => expect(visible(text)).toBe(text));

test.each([
  ["$x^2$ and $y$", 2],
  ["\\(a\\) then\n\\[\nb\n\\]", 2],
  ["$$\nx = \\boxed{3}\n$$", 1],
  ["So \\boxed{\\frac{1}{2}}.", 1],
  ["`$x$` and\n```\n$y$\n```", 0],
])("%j has %i formulas", (text, count) => expect(formulas(text)).toBe(count));

test.each([
  ["1945. The war ended that September.", "1945. The war ended that September."],
  ["1. a\n1. b\n7) c\n\n- 5\n+ 3", "1. a 1. b 7) c - 5 + 3"],
  ["| a |\n|-|\n| 1 | 2 |", "| a | |-| | 1 | 2 |"],
])("%j keeps its numbers", (text, shown) => expect(visible(text).replace(/\s+/g, " ").trim()).toBe(shown));

test("Rendered keeps every digit and comparison, in order, and adds no dollar", () => {
  const signs = (text: string) => text.replace(/[^\d<>=+/^_%&]/g, "");
  const dollars = (text: string) => text.split("$").length;
  fc.assert(
    fc.property(TEXTS, (text) => {
      const shown = visible(text);
      expect(signs(shown)).toBe(signs(text));
      expect(dollars(shown)).toBeLessThanOrEqual(dollars(text));
    }),
    { ...SEEDED, numRuns: 1000 },
  );
});

test("Markdown is drawn", () =>
  expect(html("**a**\n\n- b\n\n| c |\n|-|\n| d |")).toMatch(/<strong>a.*<li>.*b.*<td>d/s));

test.each(["https://example.invalid/a.png", "//example.invalid/a.png", "/api/export", "data:image/svg+xml,x"])(
  "the image %s is not fetched",
  (url) => expect(html(`![x](${url})`)).not.toContain("<img"),
);

test("an embedded image is shown", () => expect(html("![x](data:image/png;base64,AAAA)")).toContain("<img"));

test("only web addresses become links, and they tell nothing of this page", () => {
  expect(html("[a](javascript:alert(1)) [b](/api/export) [c](data:text/html,x)")).not.toContain("<a");
  expect(html("[a](https://example.invalid)")).toContain('rel="noreferrer"');
});
