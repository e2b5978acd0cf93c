// Keeps a page current by patching it. What a person is doing on the page stays as it is.
//
// The server's HTML steers this:
//   data-poll     The page shows something that can still change.
//   data-events   The address of a run's events. Each event brings a refresh.
//   data-keep     The browser owns this element's content.
//   data-patch    This link changes the present page, and does not load another.

const POLL = 2000;
const LONGEST_PRESS = 3000;
const SETTLING = 800;
const OWN_ATTRIBUTES = ["open", "aria-busy", "aria-invalid", "data-edited", "data-moved"];

/** The fields that a person has changed, and that are not saved yet. */
export const touched = new WeakSet();

const find = (selector) => document.querySelector(selector);
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let running = Promise.resolve(), waiting = null, preparations = [];
let held = Promise.resolve(), release;
let timer, dueAt = Infinity, took = 0, stream, followed;

/** Fetch the page and patch it. `prepare` is called just before the patch. */
export function refresh(prepare) {
  if (prepare) preparations.push(prepare);
  return (waiting ??= running = running.then(load).catch(console.error));
}

/** Change nothing on the page until a promise resolves. */
export function hold(until) {
  held = Promise.all([held, until]);
}

async function load() {
  const mine = preparations, began = Date.now(), address = location.href;
  [waiting, preparations] = [null, []];
  const { status, page } = await fetched(address);
  took = Date.now() - began;
  for (let awaited; awaited !== held; ) await (awaited = held);
  mine.forEach((prepare) => prepare());
  find("#signed-out").hidden = status !== 401;
  find("#offline").hidden = status === 401 || Boolean(page);
  if (page && address.split("#")[0] === location.href.split("#")[0]) patch(page);
  keepUp();
}

async function fetched(address) {
  try {
    const headers = { "x-outlast-studio": "refresh" };
    const response = await fetch(address, { headers, signal: AbortSignal.timeout(30_000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return { status: response.status, page: response.status < 500 && page.querySelector("#page") && page };
  } catch {
    return {};
  }
}

function patch(page) {
  const cards = () => [...document.querySelectorAll("[data-decision]")];
  const top = (element) => element.getBoundingClientRect().top;
  const places = new Map(cards().map((card) => [card, top(card)]));
  const followsEnd = innerHeight + scrollY > document.body.scrollHeight - 40 && getSelection().isCollapsed;
  const callbacks = { beforeNodeMorphed, beforeAttributeUpdated: (name) => !OWN_ATTRIBUTES.includes(name) };
  for (const part of ["#page", "#menu", "#who", "#brand"].filter((part) => find(part))) {
    Idiomorph.morph(find(part), page.querySelector(part), { callbacks });
  }
  document.title = page.title;
  if (followsEnd) toEnd();
  // A click that was meant for one decision must not land on another that has taken its place.
  for (const card of cards().filter((card) => !(Math.abs(top(card) - places.get(card)) < 2))) {
    card.toggleAttribute("data-moved", true);
    setTimeout(() => card.removeAttribute("data-moved"), SETTLING);
  }
  document.dispatchEvent(new CustomEvent("patched", { detail: page }));
}

function beforeNodeMorphed(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    // Replacing a text would end a selection in it. Adding to it does not.
    const kept = fresh.data.startsWith(old.data) ? old.length : 0;
    if (old.data !== fresh.data) old.replaceData(kept, old.length, fresh.data.slice(kept));
    return false;
  }
  if (!(old instanceof Element)) return true;
  if (old.hasAttribute("data-keep") && fresh.hasAttribute("data-keep")) return false;
  if (old.matches("[data-edited] .preview-pane")) return false;
  if (!old.matches("input, textarea, select") || old.name !== fresh.name) return true;
  // An edited form remembers the version that it began with, so that a stale save is refused.
  if (old.name === "$version") return !old.form.hasAttribute("data-edited");
  return !touched.has(old) && !old.matches("select:focus");
}

function refreshIn(delay) {
  if (Date.now() + delay >= dueAt) return;
  clearTimeout(timer);
  dueAt = Date.now() + delay;
  timer = setTimeout(() => {
    dueAt = Infinity;
    if (!document.hidden) refresh();
  }, delay);
}

function keepUp() {
  // A hidden tab gives up its stream, because a browser has only six connections to a server.
  const address = !document.hidden && find("[data-events]")?.dataset.events;
  const run = address ? address.split("?")[0] : null;
  if (run !== followed) {
    stream?.close();
    followed = run;
    stream = run && new EventSource(address);
    if (stream) stream.onmessage = () => refreshIn(Math.max(80, 3 * took));
  }
  if (find("[data-poll], .banner:not([hidden])")) refreshIn(Math.max(POLL, 5 * took));
}

export function toEnd() {
  if (find("[data-keeps-to-end]")) scrollTo(0, document.body.scrollHeight);
}

/** Go to an address. If only its query differs, patch the page. */
export function go(address, prepare) {
  if (new URL(address, location).pathname !== location.pathname) return location.assign(address);
  history.replaceState(null, "", address);
  return refresh(prepare);
}

if (find("#page")) {
  // Nothing moves between a press and its release, or the click would miss.
  addEventListener("pointerdown", () => {
    release?.();
    hold(Promise.race([new Promise((resolve) => (release = resolve)), pause(LONGEST_PRESS)]));
  });
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => setTimeout(release));

  document.addEventListener("click", async (event) => {
    const link = event.target.closest("a[data-patch]");
    if (!link) return;
    event.preventDefault();
    const next = link.parentElement.nextElementSibling;
    let before;
    await go(link.href, () => (before = next.getBoundingClientRect().top));
    scrollBy(0, next.getBoundingClientRect().top - before);
  });
  document.addEventListener("visibilitychange", () => (document.hidden ? keepUp() : refresh()));
  addEventListener("pageshow", ({ persisted }) => persisted && refresh());
  toEnd();
  keepUp();
}
