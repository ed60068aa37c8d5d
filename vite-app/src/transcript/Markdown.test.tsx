import { renderToStaticMarkup } from "react-dom/server";
import { expect, test } from "vitest";
import Markdown from "./Markdown";

const html = (text: string) => renderToStaticMarkup(<Markdown text={text} />);
const visible = (text: string) =>
  html(text)
    .replace(/<[^>]+>/g, "")
    .replaceAll("&lt;", "<")
    .replaceAll("&gt;", ">")
    .replaceAll("&quot;", '"')
    .replaceAll("&amp;", "&");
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

test("Markdown is drawn", () => expect(html("**a**\n\n- b\n\n| c |\n|-|\n| d |")).toMatch(/<strong>a.*<li>b.*<td>d/s));

test.each(["https://example.invalid/a.png", "//example.invalid/a.png", "/api/export", "data:image/svg+xml,x"])(
  "the image %s is not fetched",
  (url) => expect(html(`![x](${url})`)).not.toContain("<img"),
);

test("an embedded image is shown", () => expect(html("![x](data:image/png;base64,AAAA)")).toContain("<img"));

test("only web addresses become links, and they tell nothing of this page", () => {
  expect(html("[a](javascript:alert(1)) [b](/api/export) [c](data:text/html,x)")).not.toContain("<a");
  expect(html("[a](https://example.invalid)")).toContain('rel="noreferrer"');
});
