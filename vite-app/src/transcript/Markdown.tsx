import "katex/dist/katex.min.css";
import katex from "katex";
import { memo } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";
import { isWebAddress } from "../lib/addresses";
import { faithful, holdFormulas } from "../lib/markdown";
import { Picture } from "./Picture";

const KATEX = { trust: false, strict: "ignore", maxSize: 10 } as const;

function isMaths(tex: string): boolean {
  try {
    return Boolean(katex.renderToString(tex, { ...KATEX, displayMode: true, output: "mathml" }));
  } catch {
    return false;
  }
}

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
  return <span className="formula" title={tex} ref={draw} />;
}

const components: Components = {
  var: ({ className, children }) => <Formula tex={String(children)} displayMode={className === "display"} />,
  img: ({ src, alt }) => <Picture url={typeof src === "string" ? src : ""} alt={alt} />,
  a: ({ href = "", children }) =>
    isWebAddress(href) ? (
      <a href={href} title={href} target="_blank" rel="noreferrer">
        {children}
      </a>
    ) : (
      children
    ),
};

/** HTML in the text is shown as text: this renderer builds elements, and never parses markup. */
export default memo(function Markdown({ text }: { text: string }) {
  const held = holdFormulas(text, isMaths);
  return (
    <div className="prose">
      {/* `img` and `a` are the only ones that are given an address, and they check it. */}
      <ReactMarkdown components={components} remarkPlugins={[remarkGfm, [faithful, held]]} urlTransform={(url) => url}>
        {held.source}
      </ReactMarkdown>
    </div>
  );
});
