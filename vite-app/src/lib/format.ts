export const MISSING = "–";

/** JSON has no NaN or infinity, so the server sends them as text. */
type Figure = number | string | null | undefined;

const whole = new Intl.NumberFormat("en-US");
const large = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });
const withMinus = (text: string) => text.replace(/^-/, "−");

export const count = (value: number | null | undefined) => (value == null ? MISSING : whole.format(value));
export const plural = (value: number, noun: string) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** A mean, to three places. It never rounds to exactly 0 or 1, which would read as none or all. */
export function mean(value: Figure, places = 3): string {
  if (typeof value !== "number") return value ?? MISSING;
  if (Math.abs(value) >= 1e9) return withMinus(value.toExponential(2));
  if (Math.abs(value) >= 100) return withMinus(large.format(value));
  const text = value.toFixed(places);
  if (Number(text) === 0 && Math.abs(value) > 1e-12) return withMinus(value.toExponential(0));
  if (Number(text) === 1 && value < 1 - 1e-12) return mean(value, places + 1);
  return withMinus(Number(text) === 0 ? (0).toFixed(places) : text);
}

/** One rollout's score, without trailing zeros. */
export const score = (value: Figure) =>
  mean(value)
    .replace(/(\.\d*?)0+$/, "$1")
    .replace(/\.$/, "");

export const signed = (value: number, format = mean) => (value > 1e-12 ? `+${format(value)}` : format(value));

export function percent(share: number): string {
  if (share > 0 && share < 0.005) return "<1%";
  return share < 1 && share >= 0.995 ? ">99%" : `${Math.round(share * 100)}%`;
}

export function dollars(value: number | null | undefined): string {
  if (typeof value !== "number") return MISSING;
  return `$${value >= 1 ? value.toFixed(2) : value >= 0.001 || value === 0 ? value.toFixed(4) : value.toPrecision(2)}`;
}

export const range = (low: Figure, high: Figure) => `${mean(low)} to ${mean(high)}`;

export function duration(seconds: number | null | undefined): string {
  if (seconds == null) return MISSING;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const rounded = Math.round(seconds);
  const minutes = Math.floor(rounded / 60);
  return minutes < 60 ? `${minutes}m ${rounded % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

const moments = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});
const days = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export function moment(iso: string): string {
  const date = new Date(iso);
  return (date.getFullYear() === new Date().getFullYear() ? moments : days).format(date);
}

/** A model's name without its provider and owner, for where space is short. */
export const shortModel = (model: string | null | undefined) => model?.split("/").findLast(Boolean) ?? "no model";

const LONGEST_DATA_URL = 200;

/** An embedded file is pages of base64, which would bury the fields around it. */
export function shortenFiles(_: string, value: unknown) {
  const file = typeof value === "string" && value.length > LONGEST_DATA_URL && /^data:[\w/+.-]+;base64,/.exec(value);
  return file ? `${file[0]}… (${count(file.input.length)} characters)` : value;
}

export const asText = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value, shortenFiles, 2));

export type Tone = "good" | "bad" | "warn" | "muted";

/** Only full marks are green. A reward outside 0 to 1 has no known best, so it gets no colour. */
export function toneOf(value: number): Tone {
  if (value < 0 || value > 1) return "muted";
  if (value === 1) return "good";
  return value === 0 ? "bad" : "warn";
}

/** The range of an axis: 0 to 1 when the values fit, so that small differences are not blown up. */
export function domainOf(values: (number | null | undefined)[]): [number, number] {
  const known = values.filter((value) => typeof value === "number");
  return [Math.min(0, ...known), Math.max(1, ...known)];
}
