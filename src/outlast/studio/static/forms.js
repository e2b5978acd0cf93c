// Sends every form that has method="post", and shows what became of it.
//
//   data-confirm  A question to ask first. The server can also answer with one.
//   data-sender   Names a function of senders.js that sends the form in place of `post`.
//   data-queue    The form is cleared at once, and its messages are sent in order.
//   data-unit     A success in this element also clears its other forms.

import { go, hold, pause, refresh, toEnd, touched } from "./live.js";
import { tell, tellOnNextPage } from "./notes.js";
import * as senders from "./senders.js";

const DOUBLE_CLICK = 450;

const edited = new Set();
/** For each form, a token that stays the same until it has succeeded or been changed. */
const tokens = new WeakMap();
let queue = Promise.resolve();

const isSent = (form) => form?.matches("[method=post]:not([data-native])");
const newToken = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!isSent(form)) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  showProblem(form, null);
  if (!tokens.has(form)) tokens.set(form, newToken());
  const data = new FormData(form, event.submitter);
  data.set("$once", tokens.get(form));
  ("queue" in form.dataset ? enqueue : submit)(form, data);
});

async function submit(form, data) {
  const settled = pause(DOUBLE_CLICK), token = tokens.get(form);
  hold(settled);
  form.ariaBusy = "true";
  edited.delete(form);
  const reply = await senders[form.dataset.sender ?? "post"](form, data).catch((error) => ({ error }));
  if (!reply || reply.error) {
    if (form.hasAttribute("data-edited")) edited.add(form);
    form.ariaBusy = null;
    return reply && fail(form, reply.error);
  }
  if (reply.to && new URL(reply.to, location).pathname !== location.pathname) {
    tellOnNextPage(reply.note);
    await settled;
    location.assign(reply.to);
    await pause(5000); // The page stays, if the person refuses to leave it.
  } else {
    await succeed(form, reply, token);
  }
  form.ariaBusy = null;
}

async function succeed(form, { note, isWarning, html, to }, token) {
  tell(isWarning ? [note, typedInto(form)].join(" ").trim() : note, isWarning);
  if (html) {
    const results = form.querySelector(".results");
    results.insertAdjacentHTML("afterbegin", html);
    results.firstElementChild.scrollIntoView({ block: "nearest" });
  }
  const forms = [form, ...(form.closest("[data-unit]")?.querySelectorAll("form") ?? [])];
  await go(to ?? location.href, () => {
    if (tokens.get(form) !== token) return rebase(form); // More was typed in the meantime.
    forms.forEach(clear);
    if (form.contains(document.activeElement) && document.activeElement.matches("select")) document.activeElement.blur();
  });
}

async function fail(form, error) {
  const isConflict = error.code === "version_conflict" && !Object.keys(error.faults).length;
  if (isConflict && form.hasAttribute("data-edited")) {
    error.message += " The page now shows what is stored. Save again to replace that with yours.";
  }
  showProblem(form, error);
  await refresh(() => isConflict && rebase(form));
}

/** Have an edited form take the stored value's version from the next patch. */
function rebase(form) {
  const take = ({ detail: page }) => {
    const [own, fresh] = [document, page].map((each) => each.getElementById(form.getAttribute("id"))?.elements.$version);
    if (own && fresh) own.value = fresh.value;
  };
  document.addEventListener("patched", take, { once: true });
}

function enqueue(form, data) {
  const box = form.querySelector("textarea"), text = box.value;
  const files = data.getAll("files").filter((file) => file.name);
  if (!text.trim() && !files.length) return;
  clear(form);
  box.value = "";
  const sending = Object.assign(document.createElement("p"), { textContent: `Sending: ${text}` });
  form.querySelector(".results").append(sending);
  queue = queue.then(async () => {
    const reply = await senders.post(form, data).catch((error) => ({ error }));
    if (!reply.error) return refresh(() => sending.remove()).then(toEnd);
    showProblem(form, reply.error);
    if (box.value) return void (sending.textContent = `Not sent: ${text}`);
    sending.remove();
    box.value = text;
    senders.select(form.elements.files, files);
    markEdited(box);
    tokens.set(form, data.get("$once")); // If it did arrive, sending it again adds nothing.
  });
}

function clear(form) {
  HTMLFormElement.prototype.reset.call(form);
}

document.addEventListener("reset", ({ target: form }) => {
  for (const field of form.elements) touched.delete(field);
  form.removeAttribute("data-edited");
  edited.delete(form);
  tokens.delete(form);
  showProblem(form, null);
});

function markEdited(field) {
  touched.add(field);
  if (!isSent(field.form) || field.matches("[data-unsaved]")) return;
  field.form.toggleAttribute("data-edited", true);
  if (field.closest(".editor")) field.form.dataset.edited = "payload";
  edited.add(field.form);
  tokens.delete(field.form);
}

document.addEventListener("input", ({ target }) => markEdited(target));
window.typedEarly.forEach(markEdited); // On a slow network, the form shows before this has loaded.
window.typedEarly = null;

/** Put each fault beside its field. The whole message shows only if one of them has no field. */
function showProblem(form, error) {
  const fields = [...form.querySelectorAll(".field [name]")];
  const faultOf = (field) => field.closest(".field").querySelector(".fault");
  for (const field of fields) [field.ariaInvalid, faultOf(field).textContent] = [null, ""];
  const placed = Object.entries(error?.faults ?? {}).map(([path, text]) => {
    const nameOf = (field) => field.dataset.path ?? field.name.replace(/^:/, "");
    const field = fields.find((each) => `${path}.`.startsWith(`${nameOf(each)}.`));
    const whole = fields.find((each) => nameOf(each) === "$value");
    if (!field && !whole) return null;
    (field ?? whole).ariaInvalid = "true";
    faultOf(field ?? whole).textContent += field ? `${text} ` : `${path}: ${text} `;
    (field ?? whole).closest("details")?.setAttribute("open", "");
    return field ?? whole;
  });
  const problem = form.querySelector(".problem");
  const message = !error || (placed.length && placed.every(Boolean)) ? "" : error.message;
  if (!problem || !form.isConnected) return void (message && tell(message, true));
  problem.textContent = message;
  if (message) problem.scrollIntoView({ block: "nearest" });
  form.querySelector("[aria-invalid]")?.focus();
}

function typedInto(form) {
  const fields = [...form.elements].filter((f) => touched.has(f) && !f.matches(".secret, [type=password], [type=checkbox]"));
  const typed = fields.map(({ value }) => value).filter(Boolean).join(" · ");
  return typed && `You had typed: ${typed}`;
}

// A patch has removed a form that somebody was filling in.
document.addEventListener("patched", async () => {
  for (const form of [...edited].filter((form) => !form.isConnected)) {
    edited.delete(form);
    const { note } = "wait" in form.dataset ? await senders.call(form.getAttribute("action")).catch(() => ({})) : {};
    tell(`${note || "What you were filling in is no longer on this page."} ${typedInto(form)}`, true);
  }
});

addEventListener("beforeunload", (event) => {
  const isUnsaved = [...edited].some((form) => [...form.elements].some((f) => touched.has(f) && f.value && f.type !== "checkbox"));
  if (isUnsaved || document.querySelector("[data-queue] .results p, [data-sender][aria-busy]:not([data-sender=remember])")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches("[data-enter-sends]")) {
    event.preventDefault();
    event.target.form.querySelector("button:not([type])").click();
  }
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector(".side [type=search]")?.focus();
  }
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button, [data-ticks]");
  if (!button) return;
  if (button.type === "submit" && event.detail > 1) return event.preventDefault();
  if (button.type === "reset") setTimeout(refresh);
  if (button.matches(".menu-button")) button.ariaExpanded = String(button.ariaExpanded !== "true");
  if (button.matches("[data-ticks]")) {
    for (const box of [...button.form.elements].filter((field) => field.type === "checkbox")) {
      box.checked = button.checked;
      touched.add(box);
    }
  }
  if (button.dataset.copy) {
    getSelection().selectAllChildren(button.previousElementSibling);
    const isCopied = await navigator.clipboard?.writeText(button.dataset.copy).then(() => true, () => false);
    tell(isCopied ? "Copied." : "It is selected, for you to copy.");
  }
});

// A prompt's preview follows its text. Only the latest answer is shown.
let previews = 0;
document.addEventListener("input", async ({ target }) => {
  const address = target.closest("[data-preview]")?.dataset.preview, number = ++previews;
  if (!address || (await pause(250), number !== previews)) return;
  const request = { method: "POST", body: new URLSearchParams(new FormData(target.form)) };
  const { html } = await senders.call(address, request).catch(() => ({}));
  const options = { morphStyle: "innerHTML", ignoreActiveValue: true };
  if (html && number === previews) Idiomorph.morph(document.querySelector(".preview-pane"), html, options);
});
