// Requests to the API: its errors, and sending a request again.
import type { ErrorCode } from "./types.js";

export class OutlastError extends Error {
  override name = "OutlastError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    /** Whether the same call may succeed later. */
    readonly transient = false,
    /** Seconds to wait before that, if the server has said. */
    readonly retryAfter = 0,
  ) {
    super(message);
  }
}

export interface Request {
  query?: Record<string, string | number | boolean | undefined>;
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

/** Milliseconds after which a server counts as gone. It sends something every ten seconds. */
const SILENCE = 45_000;

export class Http {
  constructor(
    readonly url: string,
    readonly headers: Record<string, string>,
    readonly retries: number,
  ) {}

  /** `already` gives the result if an error only shows that an earlier attempt has arrived. */
  async call<T>(
    method: string,
    path: string,
    request: Request = {},
    already?: (error: OutlastError) => Promise<T | undefined>,
  ): Promise<T> {
    for (let failures = 0; ; failures++) {
      try {
        let text = "";
        for await (const piece of this.stream(method, path, request)) text += piece;
        return JSON.parse(text);
      } catch (error) {
        const result = failures && error instanceof OutlastError && (await already?.(error));
        if (result) return result;
        await this.backOff(error, failures, request.signal);
      }
    }
  }

  /** Yields the text of a successful response as it comes. */
  async *stream(method: string, path: string, request: Request): AsyncGenerator<string> {
    const given = Object.entries(request.query ?? {}).filter(([, value]) => value !== undefined);
    const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
    const own = new AbortController();
    const signal = AbortSignal.any([own.signal, ...(request.signal ? [request.signal] : [])]);
    const json = method === "GET" ? undefined : JSON.stringify(request.body ?? null);
    const type = json && { "content-type": "application/json" };
    const headers = new Headers({ ...this.headers, ...type, ...request.headers });
    const inTime = <T>(work: Promise<T>) => {
      const timer = setTimeout(() => own.abort(), SILENCE);
      return work.finally(() => clearTimeout(timer));
    };
    try {
      const address = `${this.url}/api/${path}?${query}`;
      const response = await inTime(fetch(address, { method, headers, body: json, signal }));
      if (!response.ok) throw await inTime(errorIn(response));
      const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
      for (let read; !(read = await inTime(reader.read())).done; ) yield read.value;
    } catch (error) {
      request.signal?.throwIfAborted();
      if (error instanceof OutlastError) throw error;
      const problem = `No Outlast runtime answers at ${this.url} (${error}).`;
      throw new OutlastError("runtime_unreachable", problem, true);
    } finally {
      own.abort();
    }
  }

  /** Waits for the next attempt. Throws the error if there should be none. */
  async backOff(error: unknown, failures: number, signal?: AbortSignal): Promise<void> {
    const mayPass = error instanceof OutlastError && error.transient && error.retryAfter <= 60;
    if (!mayPass || failures >= this.retries) throw error;
    const pause = Math.min(0.25 * 2 ** failures, 10) * (0.75 + Math.random() / 4);
    await sleep(Math.max(pause, error.retryAfter), signal);
  }
}

export function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => (clearTimeout(timer), reject(signal!.reason));
    const wake = () => (signal?.removeEventListener("abort", abort), resolve());
    const timer = setTimeout(wake, seconds * 1000);
    signal?.addEventListener("abort", abort, { once: true });
  });
}

async function errorIn(response: Response): Promise<OutlastError> {
  const { code, message } = (await response.json()).error;
  const isTransient = [429, 502, 503, 504].includes(response.status);
  return new OutlastError(code, message, isTransient, Number(response.headers.get("retry-after")) || 0);
}

export const segment = (name: string) => encodeURIComponent(name) || "%20";
