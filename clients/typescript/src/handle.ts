import { createParser } from "eventsource-parser";

import { type Http, OutlastError, segment, sleep } from "./http.js";
import type { Page, Run, RunEvent, Wait } from "./types.js";

const hasEnded = (run: Run) => ["completed", "failed", "cancelled"].includes(run.status);

/** A run on a server. Keep its `id`, from which `client.handle` makes another. */
export class Handle<Output = unknown> {
  readonly #http: Http;
  readonly #path: string;

  constructor(
    http: Http,
    readonly id: string,
  ) {
    this.#http = http;
    this.#path = `runs/${segment(id)}`;
  }

  get(): Promise<Run> {
    return this.#http.call("GET", this.#path);
  }

  /**
   * Waits for the run's output. It throws an `OutlastError` if the run fails, is blocked or is
   * cancelled. After `timeout` seconds it throws a `TimeoutError`, and the run goes on.
   */
  async result({ timeout }: { timeout?: number } = {}): Promise<Output> {
    const signal = timeout === undefined ? undefined : AbortSignal.timeout(Math.ceil(timeout * 1000));
    for (;;) {
      const run = await this.#http.call<Run>("GET", this.#path, { query: { wait: 25 }, signal });
      if (run.status === "completed") return run.output as Output;
      if (hasEnded(run) || (run.status === "blocked" && !run.wake_at)) {
        const how = run.status as "failed" | "cancelled" | "blocked";
        const label = `The ${run.kind} '${run.name}' (run ${run.id}) is ${how}.`;
        throw new OutlastError(`run_${how}`, `${label} ${run.error?.message ?? ""}`.trim());
      }
    }
  }

  /** Yields the run's events after a `seq` until it ends. A broken stream is resumed. */
  async *events({ after = 0, signal }: { after?: number; signal?: AbortSignal } = {}) {
    for (let failures = 0, follow = true; ; ) {
      const events: RunEvent[] = [];
      const parser = createParser({ onEvent: ({ data }) => events.push(JSON.parse(data)) });
      let last: RunEvent | undefined;
      try {
        const request = { query: { after, follow }, signal };
        for await (const text of this.#http.stream("GET", `${this.#path}/events`, request)) {
          failures = 0;
          parser.feed(text);
          for (last of events.splice(0)) {
            after = last.seq;
            yield last;
          }
        }
      } catch (error) {
        await this.#http.backOff(error, failures++, signal);
        continue;
      }
      if (last ? last.type === "run_ended" : !follow) return;
      follow = !hasEnded(await this.get());
      if (follow) await sleep(0.5, signal); // The server is stopping.
    }
  }

  /** Asks the run and its children to stop. Their workflow code may clean up first. */
  cancel(): Promise<Run> {
    return this.#http.call("POST", `${this.#path}/cancel`);
  }

  /** The latest open waits of the run and its children. */
  async waits(): Promise<Wait[]> {
    const query = { status: "pending", run_id: this.id };
    return (await this.#http.call<Page<Wait>>("GET", "waits", { query })).data;
  }

  giveFeedback(rating: "positive" | "negative", comment?: string): Promise<Run> {
    return this.#http.call("POST", `${this.#path}/feedback`, { body: { rating, comment } });
  }
}
