import { FileInput } from "lucide-react";
import { useState } from "react";
import { runPath } from "../api/client";
import { Menu } from "../components/Controls";
import { Notice } from "../components/States";
import { withParams } from "../lib/url";

const KINDS = {
  failing: ["Failing questions", "Labelled fail, or with no label and a score under 1"],
  labelled: ["Labelled questions", "Whether pass or fail"],
};

function Choices({ run, onDone }: { run: string; onDone: () => void }) {
  const [refusal, setRefusal] = useState<string>();
  // A browser does not say why a download failed, so the server is asked first.
  async function download(href: string) {
    const response = await fetch(href).catch(() => undefined);
    if (!response?.ok) {
      const body = await response?.json().catch(() => null);
      return setRefusal(body?.detail ?? "The server does not answer.");
    }
    await response.body?.cancel();
    Object.assign(document.createElement("a"), { href, download: "" }).click();
    onDone();
  }
  return (
    <>
      {Object.entries(KINDS).map(([which, [name, meaning]]) => {
        const href = withParams(`/api/${runPath(run, "/inputs")}`, { which });
        return (
          <a
            key={which}
            href={href}
            onClick={(event) => {
              event.preventDefault();
              void download(href);
            }}
          >
            {name}
            <small>{meaning}</small>
          </a>
        );
      })}
      {refusal && <Notice>{refusal}</Notice>}
    </>
  );
}

/** Downloads some of a run's questions as inputs for another eval. */
export const Dataset = ({ run }: { run: string }) => (
  <Menu icon={FileInput} label="Dataset" right>
    {(close) => <Choices run={run} onDone={close} />}
  </Menu>
);
