import { type LucideIcon, Search, X } from "lucide-react";
import { type ComponentProps, type ReactNode, useEffect, useEffectEvent, useRef, useState } from "react";
import { count } from "../lib/format";
import { useKeys } from "../lib/keys";

type IconButtonProps = { icon: LucideIcon; label: string } & ComponentProps<"button">;

export function IconButton({ icon: Icon, label, ...rest }: IconButtonProps) {
  return (
    <button type="button" className="icon-button" aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}

interface SegmentsProps {
  label: string;
  value: string;
  options: { value: string; label: string; count?: number }[];
  onChange: (value: string) => void;
}

export function Segments({ label, value, options, onChange }: SegmentsProps) {
  return (
    <fieldset className="segments" aria-label={label}>
      {options.map((option) => (
        <button
          key={option.value}
          type="button"
          aria-pressed={option.value === value}
          onClick={() => onChange(option.value)}
        >
          {option.label}
          {option.count !== undefined && <span className="num">{count(option.count)}</span>}
        </button>
      ))}
    </fieldset>
  );
}

const TYPING_PAUSE_MS = 150;

export function SearchBox({
  label,
  value,
  onChange,
}: {
  label: string;
  value: string;
  onChange: (text: string) => void;
}) {
  const input = useRef<HTMLInputElement>(null);
  const [draft, setDraft] = useState<string>();
  const commit = useEffectEvent((text: string) => {
    onChange(text);
    setDraft(undefined);
  });
  useEffect(() => {
    if (draft === undefined) return;
    const timer = setTimeout(commit, TYPING_PAUSE_MS, draft);
    return () => clearTimeout(timer);
  }, [draft]);
  useKeys({ "/": () => input.current?.focus() });
  return (
    <label className="field search inline">
      <Search />
      <input
        ref={input}
        type="search"
        placeholder={label}
        aria-label={label}
        value={draft ?? value}
        onChange={(event) => setDraft(event.target.value)}
        onKeyDown={(event) => ["Enter", "ArrowDown"].includes(event.key) && input.current?.blur()}
      />
      <kbd aria-hidden>/</kbd>
    </label>
  );
}

export function Chip({ text, onRemove }: { text: string; onRemove: () => void }) {
  return (
    <button type="button" className="chip" title={text} aria-label={`Remove filter: ${text}`} onClick={onRemove}>
      <span className="clip">{text}</span>
      <X />
    </button>
  );
}

interface MenuProps {
  icon: LucideIcon;
  label: string;
  right?: boolean;
  /** Why it cannot be used now. */
  disabled?: string;
  children: (close: () => void) => ReactNode;
}

export function Menu({ icon: Icon, label, right = false, disabled, children }: MenuProps) {
  const details = useRef<HTMLDetailsElement>(null);
  const [open, setOpen] = useState(false);
  useEffect(() => {
    if (!open) return;
    const dismiss = (event: Event) => {
      const escaped = event instanceof KeyboardEvent && event.key === "Escape";
      if (escaped || !details.current?.contains(event.target as Node)) setOpen(false);
    };
    addEventListener("pointerdown", dismiss);
    addEventListener("keydown", dismiss);
    return () => {
      removeEventListener("pointerdown", dismiss);
      removeEventListener("keydown", dismiss);
    };
  }, [open]);
  if (disabled) {
    return (
      <button type="button" className="button" title={disabled} disabled>
        <Icon />
        {label}
      </button>
    );
  }
  return (
    <details
      ref={details}
      className={right ? "menu right" : "menu"}
      open={open}
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary className="button">
        <Icon />
        {label}
      </summary>
      {open && <div>{children(() => setOpen(false))}</div>}
    </details>
  );
}

interface PanelProps {
  title: string;
  aside?: ReactNode;
  size?: "narrow" | "wide";
  children: ReactNode;
}

export function Panel({ title, aside, size, children }: PanelProps) {
  return (
    <section className={`card panel ${size ?? ""}`} aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

/** Labelled values in a row. Those that are not known are left out. */
export function Facts({ facts }: { facts: [label: string, value: string | false | null | undefined][] }) {
  return (
    <dl className="facts">
      {facts.map(
        ([label, value], index) =>
          value && (
            <div key={index}>
              <dt className="clip" title={label}>
                {label}
              </dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
