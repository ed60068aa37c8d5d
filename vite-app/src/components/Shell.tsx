import { Keyboard, SunMoon, X } from "lucide-react";
import { type ReactNode, useRef } from "react";
import { Link, useLocation } from "wouter";
import { type Connection, useConnection } from "../api/live";
import { useKeys } from "../lib/keys";
import { toggleTheme } from "../lib/theme";
import logo from "../logo.svg";
import { IconButton } from "./Controls";
import { Notice } from "./States";

const SECTIONS = [
  { href: "/", label: "Runs", paths: /^\/(runs|rows|$)/ },
  { href: "/compare", label: "Compare", paths: /^\/compare/ },
  { href: "/choose", label: "Choose", paths: /^\/choose/ },
  { href: "/table", label: "Table", paths: /^\/table/ },
  { href: "/pivot", label: "Pivot", paths: /^\/pivot/ },
];

const SHORTCUTS = {
  "Next line or transcript": ["j", "↓"],
  "Previous line or transcript": ["k", "↑"],
  Open: ["Enter"],
  "Unfold or fold repeats": ["→", "←"],
  "Choose a run to compare": ["x"],
  "Previous or next training step": ["[", "]"],
  "Label pass or fail": ["p", "f"],
  "Write a note": ["n"],
  "Remove the label": ["u"],
  "Close the transcript": ["Esc"],
  Search: ["/"],
  "This list": ["?"],
};

const CONNECTION = {
  connecting: ["faint", "Connecting"],
  live: ["good", "Live"],
  lost: ["warn", "Disconnected"],
  silent: ["warn", "Not answering"],
  locked: ["warn", "Token needed"],
};

const TROUBLE: Partial<Record<Connection, ReactNode>> = {
  lost: (
    <>
      The server is away, so this may be out of date. Start <code>ep logs</code> again and the page will catch up.
    </>
  ),
  silent: "The server has stopped answering, so this may be out of date. It may be suspended, or out of reach.",
  locked: (
    <>
      The server is up, but has another token now. Open the link that <code>ep logs</code> printed.
    </>
  ),
};

function Shortcuts() {
  const dialog = useRef<HTMLDialogElement>(null);
  const open = () => dialog.current?.showModal();
  useKeys({ "?": open });
  return (
    <>
      <IconButton icon={Keyboard} label="Keyboard shortcuts" onClick={open} />
      <dialog ref={dialog} aria-label="Keyboard shortcuts" closedby="any">
        <div className="inline">
          <h2 className="grow">Keyboard shortcuts</h2>
          <IconButton icon={X} label="Close" onClick={() => dialog.current?.close()} />
        </div>
        <dl>
          {Object.entries(SHORTCUTS).map(([action, keys]) => (
            <div key={action}>
              <dt>{action}</dt>
              <dd>
                {keys.map((key) => (
                  <kbd key={key}>{key}</kbd>
                ))}
              </dd>
            </div>
          ))}
        </dl>
      </dialog>
    </>
  );
}

export function Shell({ children }: { children: ReactNode }) {
  const [path] = useLocation();
  const connection = useConnection();
  const [tone, label] = CONNECTION[connection];
  return (
    <>
      <header className="topbar">
        <Link href="/" className="brand">
          <img src={logo} alt="" width={22} height={22} />
          Eval Protocol
        </Link>
        <nav aria-label="Views">
          {SECTIONS.map((section) => (
            <Link key={section.href} href={section.href} aria-current={section.paths.test(path) ? "page" : undefined}>
              {section.label}
            </Link>
          ))}
        </nav>
        <span className="connection">
          <span className={`dot ${tone}`} />
          {label}
        </span>
        <Shortcuts />
        <IconButton icon={SunMoon} label="Switch between light and dark" onClick={toggleTheme} />
      </header>
      {TROUBLE[connection] && <Notice>{TROUBLE[connection]}</Notice>}
      {children}
    </>
  );
}

export const Title = ({ text }: { text: string }) => <title>{`${text} · Eval Protocol`}</title>;
