const sharedStart = (a: string, b: string) => {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
};

/** Labels cut to about `limit` characters, each keeping the part in which it differs from the others. */
export function toldApart(labels: string[], limit: number): string[] {
  const sorted = [...new Set(labels)].sort();
  const short = new Map<string, string>();
  const taken = new Set<string>();
  sorted.forEach((label, place) => {
    const shared = Math.max(...[-1, 1].map((by) => sharedStart(label, sorted[place + by] ?? "")));
    const head = Math.floor(limit / 4);
    const from = Math.min(shared - head, label.length - limit + head + 2);
    const whole = from > head ? `${label.slice(0, head)}…${label.slice(from)}` : label;
    const cut = label.length <= limit ? label : whole.length > limit ? `${whole.slice(0, limit - 1)}…` : whole;
    short.set(label, taken.has(cut) ? `${cut} (${place + 1})` : cut);
    taken.add(cut);
  });
  return labels.map((label) => short.get(label) ?? label);
}

/** A cause from its first address on, since what precedes that is alike for every failure of one server. */
export const gistOf = (cause: string) => cause.replace(/^.{0,60}?\b[a-z]+:\/\/\S+\s+(?=\S)/, "… ");
