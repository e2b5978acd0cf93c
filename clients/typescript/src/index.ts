import { Handle } from "./handle.js";
import { Http, segment } from "./http.js";
import type { Accepted, Page, Run, Session, SessionDetail, Wait } from "./types.js";

export type { Handle };
export { OutlastError } from "./http.js";
export type { ErrorCode, Page, Run, RunEvent, Session, SessionDetail, Wait } from "./types.js";

export interface SendOptions {
  /** The conversation to continue or to begin. Without one, nothing is remembered. */
  session?: string;
  files?: File[];
  /** Give the message to the run that is at work in the session, if there is one. */
  steer?: boolean;
  /** A second message with the same key gives the same run. */
  idempotencyKey?: string;
}

/** A client of an Outlast server. Each request is safe to send again, and is if the server is away. */
export class Client {
  #http: Http;

  /** `key` is an API key, or a person's token. Never put an API key in a web page. */
  constructor(url: string, key?: string, { retries = 8 } = {}) {
    const headers: Record<string, string> = key ? { authorization: `Bearer ${key}` } : {};
    this.#http = new Http(url.replace(/\/+$/, ""), headers, retries);
  }

  /** A client that acts as this person, and reaches only their data. */
  onBehalfOf(user: string, tenant?: string, { roles = [] as string[] } = {}): Client {
    const { url, headers: { authorization }, retries } = this.#http;
    const headers = {
      ...(authorization && { authorization }),
      "x-outlast-on-behalf-of": asBytes(user),
      ...(tenant !== undefined && { "x-outlast-tenant": asBytes(tenant) }),
      ...(roles.length && { "x-outlast-roles": asBytes(roles.join(",")) }),
    };
    const other = new Client(url);
    other.#http = new Http(url, headers, retries);
    return other;
  }

  /** Starts a workflow. A second start with the same `id` and input gives the same run. */
  async start<Output = unknown>(
    workflow: string,
    input: object = {},
    query: { id?: string; priority?: "high" | "normal" | "low" } = {},
  ): Promise<Handle<Output>> {
    const request = { body: input, query, headers: query.id === undefined ? keyed() : {} };
    const path = `workflows/${segment(workflow)}/start`;
    return this.handle((await this.#http.call<Accepted>("POST", path, request)).run_id);
  }

  /** Sends an agent a message. The handle's result is its answer. */
  async send<Output = string>(agent: string, message: string, options: SendOptions = {}) {
    const { session, steer, files = [], idempotencyKey } = options;
    const body = { message, session, steer, files: await Promise.all(files.map(encoded)) };
    const request = { body, headers: keyed(idempotencyKey) };
    const path = `agents/${segment(agent)}/runs`;
    return this.handle<Output>((await this.#http.call<Accepted>("POST", path, request)).run_id);
  }

  handle<Output = unknown>(runId: string): Handle<Output> {
    return new Handle(this.#http, runId);
  }

  runs(filter: { name?: string; status?: Run["status"]; session?: string; cursor?: string } = {}) {
    const { session, ...rest } = filter;
    return this.#http.call<Page<Run>>("GET", "runs", { query: { ...rest, session_id: session } });
  }

  /** Sends a value to a hook. If no run is waiting for it yet, the server keeps it. */
  async resumeHook(token: string, value?: unknown, options: { idempotencyKey?: string } = {}) {
    const request = { body: value, headers: keyed(options.idempotencyKey) };
    await this.#http.call("POST", `hooks/${segment(token)}/resume`, request);
  }

  /** One page of the open waits, the newest first. `runId` includes its children. */
  waits({ runId, ...rest }: { runId?: string; topic?: string; cursor?: string } = {}) {
    const query = { ...rest, status: "pending", run_id: runId };
    return this.#http.call<Page<Wait>>("GET", "waits", { query });
  }

  /** Answers a wait of any kind. It throws `wait_closed` if somebody else was first. */
  answer(waitId: string, answer: unknown): Promise<Wait> {
    const path = `waits/${segment(waitId)}`;
    return this.#http.call("POST", `${path}/answer`, { body: answer }, async ({ code }) => {
      const wait = code === "wait_closed" ? await this.#http.call<Wait>("GET", path) : undefined;
      return wait && includes(wait.answer, answer) ? wait : undefined;
    });
  }

  approve(waitId: string, options: { payload?: unknown; reason?: string } = {}): Promise<Wait> {
    return this.answer(waitId, { ...options, approved: true });
  }

  reject(waitId: string, { reason }: { reason?: string } = {}): Promise<Wait> {
    return this.answer(waitId, { approved: false, reason });
  }

  sessions(query: { agent?: string; cursor?: string } = {}): Promise<Page<Session>> {
    return this.#http.call("GET", "sessions", { query });
  }

  session(agent: string, id: string): Promise<SessionDetail> {
    return this.#http.call("GET", `sessions/${segment(agent)}/${segment(id)}`);
  }

  /** Deletes a session with its files, its state and its runs. */
  async deleteSession(agent: string, id: string): Promise<void> {
    const path = `sessions/${segment(agent)}/${segment(id)}`;
    await this.#http.call("DELETE", path, {}, async ({ code }) => code === "session_not_found");
  }
}

/** `crypto.randomUUID` is missing on a page that is not served over HTTPS. */
function keyed(key?: string): Record<string, string> {
  return { "idempotency-key": key ?? crypto.getRandomValues(new Uint32Array(4)).join("-") };
}

const latin1 = (bytes: Uint8Array) => Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");

/** A header holds bytes, which the server reads as UTF-8. */
const asBytes = (text: string) => latin1(new TextEncoder().encode(text));

async function encoded(file: File) {
  return { name: file.name, data: btoa(latin1(new Uint8Array(await file.arrayBuffer()))) };
}

/** The server fills in what an answer leaves out. */
function includes(stored: any, sent: any): boolean {
  if (sent === null || typeof sent !== "object") return sent == null || stored === sent;
  return Object.keys(sent).every((key) => includes(stored?.[key], sent[key]));
}
