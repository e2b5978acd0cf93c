// The ways to send a form. Each gives the reply, or nothing if the person has changed their mind.

import { tell } from "./notes.js";

const UNSURE = "The server did not answer, so this may or may not have been done. What you typed is still here.";
const SIGNED_OUT = "You are signed out, so nothing was saved. Sign in again with the link at the top, and what you typed will still be here.";

export async function call(address, options) {
  let response, body;
  try {
    response = await fetch(address, { ...options, headers: { "x-outlast-studio": "form" } });
    body = await response.json();
  } catch {
    throw new Error(UNSURE);
  }
  if (!body.error) return body;
  throw Object.assign(new Error(), { faults: {} }, body.error, body.error.code === "unauthorized" && { message: SIGNED_OUT });
}

export async function post(form, data) {
  const address = new URL(form.getAttribute("action"), location);
  const request = { method: "POST", body: form.querySelector("[type=file]") ? data : new URLSearchParams(data) };
  const reply = await call(address, request);
  if (!reply.question) return reply;
  address.searchParams.set("confirmed", "");
  return confirm(reply.question) ? call(address, request) : null;
}

/** Deciding several at once would pass over what has been typed into one of them. */
export async function ticked(form, data) {
  const cards = [...form.elements].filter((box) => box.checked).map((box) => box.closest("[data-decision]"));
  if (!cards.some((card) => card?.querySelector("[data-edited]"))) return post(form, data);
  throw new Error("You have typed into one of these. Decide that one by itself, or untick it.");
}

export async function remember(form, data) {
  for (const [name, value] of [...data].filter(([name]) => !name.startsWith("$"))) {
    document.cookie = `${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=lax`;
  }
  document.documentElement.dataset.theme = data.get("outlast_theme");
  return { note: "Remembered." };
}

export function select(input, files) {
  const chosen = new DataTransfer();
  files.forEach((file) => chosen.items.add(file));
  input.files = chosen.files;
}

// Uploads go straight to the API, which streams, so that a file of any size fits.

/** A query that stays with the tenant or the person whose data the page shows. */
function query(values) {
  const whose = [...new URLSearchParams(location.search)].filter(([name, id]) => id && ["tenant", "user"].includes(name));
  return new URLSearchParams([...whose, ...new URLSearchParams(values)]);
}

export async function store(form, data) {
  const { agent } = form.dataset, bucket = data.get("bucket").trim();
  const folder = data.get("folder").split("/").filter(Boolean).map((part) => `${part}/`).join("");
  const at = (...parts) => [form.getAttribute("action"), ...parts.map(encodeURIComponent)].join("/");
  const stored = [], kept = [], failed = [];
  let problem;
  for (const file of data.getAll("files")) {
    const key = folder + file.name;
    try {
      const { data: [first] } = await call(`${at(bucket)}?${query({ agent, prefix: key, limit: 1 })}`);
      if (first?.key === key && !confirm(`Replace ${key}?`)) kept.push(file);
      else {
        tell(`Uploading ${file.name}…`);
        await call(`${at(bucket, key)}?${query({ agent })}`, { method: "PUT", body: file });
        stored.push(file);
      }
    } catch (error) {
      problem = error;
      failed.push(file);
    }
  }
  const listed = (words, files) => (files.length ? `${words}: ${files.map(({ name }) => name).join(", ")}. ` : "");
  const note = listed("Uploaded", stored) + listed("Not replaced", kept) + listed("Not uploaded, and still chosen", failed);
  if (!problem) return { note, to: `?${query({ agent, bucket, folder })}` };
  tell("");
  select(form.elements.files, failed);
  throw new Error(note + problem.message);
}

export async function ingest(form, data) {
  const body = new FormData(), collection = data.get("collection").trim(), kept = [];
  const address = `${form.getAttribute("action")}/${encodeURIComponent(collection)}`;
  for (const file of data.getAll("files")) {
    const isThere = await call(`${address}/documents/${encodeURIComponent(file.name)}?${query({ limit: 1 })}`).catch((error) => {
      if (!error.code?.endsWith("_not_found")) throw error;
    });
    if (isThere && !confirm(`${collection} has a ${file.name} already. Replace it?`)) kept.push(file.name);
    else {
      body.append("id", file.name);
      body.append("file", file);
    }
  }
  if (!body.has("file")) return null;
  const options = ["encoding", "include_hidden"].map((name) => [name, data.get(name)?.trim()]).filter(([, value]) => value);
  const { run_id: run } = await call(`${address}/files?${query(options)}`, { method: "POST", body });
  return { note: `Uploaded.${kept.length ? ` Not replaced: ${kept.join(", ")}.` : ""}`, to: `?${query({ collection, run })}` };
}
