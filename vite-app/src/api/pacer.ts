const MIN_PAUSE_MS = 200;
/** A refresh rests this many times as long as it took, so that a slow query cannot keep the server busy. */
const REST_FACTOR = 3;

/** Runs at most one refresh per key at a time, and one more afterwards if it was asked for meanwhile. */
export class Pacer {
  private readonly again = new Map<string, boolean>();

  async request(key: string, refresh: () => Promise<unknown>): Promise<void> {
    const busy = this.again.has(key);
    this.again.set(key, true);
    if (busy) return;
    while (this.again.get(key)) {
      this.again.set(key, false);
      const started = Date.now();
      await refresh().catch(() => undefined);
      const pause = Math.max(MIN_PAUSE_MS, REST_FACTOR * (Date.now() - started));
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
    this.again.delete(key);
  }
}
