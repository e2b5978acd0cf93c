import type { components } from "./schema.js";

type Schemas = components["schemas"];

export type Accepted = Schemas["Accepted"];
export type Run = Schemas["Run"];
/** Test its `type`, and the other fields follow from that. */
export type RunEvent = Schemas["RunEvent"];
export type Wait = Schemas["Wait"];
export type Session = Schemas["Session"];
export type SessionDetail = Schemas["SessionDetail"];
export type ErrorCode = Schemas["ErrorDetail"]["code"];

export interface Page<T> {
  data: T[];
  next_cursor: string | null;
}
