/** A table of groups, some of them unfolded, as one flat list of lines. */

/** How many rows each unfolded group shows, by the group's index. */
export type Unfolded = ReadonlyMap<number, number>;

export interface Place {
  group: number;
  /** Undefined on the group's own line. */
  member?: number;
}

export function placeOf(line: number, unfolded: Unfolded): Place {
  let skipped = 0;
  for (const [group, size] of [...unfolded].sort(([a], [b]) => a - b)) {
    const head = group + skipped;
    if (line <= head) break;
    if (line <= head + size) return { group, member: line - head - 1 };
    skipped += size;
  }
  return { group: line - skipped };
}

export function lineOf({ group, member }: Place, unfolded: Unfolded): number {
  const above = [...unfolded].reduce((sum, [index, size]) => sum + (index < group ? size : 0), 0);
  return group + above + (member !== undefined && unfolded.has(group) ? member + 1 : 0);
}

/** The most frequent text, how often it came, and how many different ones there are. */
export function commonest(texts: string[]): { text: string; times: number; kinds: number } {
  const counts = new Map<string, number>();
  for (const text of texts) counts.set(text, (counts.get(text) ?? 0) + 1);
  const [text, times] = [...counts].reduce((best, entry) => (entry[1] > best[1] ? entry : best), ["", 0]);
  return { text, times, kinds: counts.size };
}
