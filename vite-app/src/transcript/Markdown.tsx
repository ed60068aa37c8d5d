import "katex/dist/katex.min.css";
import katex from "katex";
import { memo } from "react";
import ReactMarkdown, { type Components, type Options } from "react-markdown";
import remarkGfm from "remark-gfm";
import remarkMath from "remark-math";
import { isWebAddress, prepareMarkdown } from "../lib/markdown";
import { Picture } from "./Picture";

const KATEX = { trust: false, strict: "ignore", maxSize: 10 } as const;

/** KaTeX builds the elements itself, since its markup has style attributes, which the page's policy forbids. */
function Formula({ tex, displayMode }: { tex: string; displayMode: boolean }) {
  function draw(element: HTMLElement | null) {
    if (!element) return;
    try {
      katex.render(tex, element, { ...KATEX, displayMode });
    } catch {
      element.textContent = tex;
    }
  }
  return <span className="formula" ref={draw} />;
}

const components: Components = {
  code: ({ className = "", children }) =>
    className.includes("language-math") ? (
      <Formula tex={String(children)} displayMode={!className.includes("math-inline")} />
    ) : (
      <code>{children}</code>
    ),
  img: ({ src, alt }) => <Picture url={typeof src === "string" ? src : ""} alt={alt} />,
  a: ({ href = "", children }) =>
    isWebAddress(href) ? (
      <a href={href} title={href} target="_blank" rel="noreferrer">
        {children}
      </a>
    ) : (
      // f[i](x) is more often code than a link, so nothing of it is dropped.
      <>
        [{children}]({href})
      </>
    ),
};

const options: Options = {
  components,
  remarkPlugins: [
    [remarkGfm, { singleTilde: false }],
    [remarkMath, { singleDollarTextMath: false }],
  ],
  // `img` and `a` are the only ones that are given an address, and they check it.
  urlTransform: (url) => url,
};

/** HTML in the text is shown as text: this renderer builds elements, and never parses markup. */
export default memo(function Markdown({ text }: { text: string }) {
  return (
    <div className="prose">
      <ReactMarkdown {...options}>{prepareMarkdown(text)}</ReactMarkdown>
    </div>
  );
});
