// Keeps the page's live part current: on a run's events, and every two seconds in any case.
(() => {
  const POLL = 2000;
  const SETTLING = 800;
  const live = document.getElementById("live");
  const offline = document.getElementById("offline");
  if (!live) return;

  let timer, dueAt = Infinity, askedAt = 0, took = 0;
  let stream, followed;
  let shown, opened, scrolled, places, wasAtEnd; // As they were before a swap.

  function refreshIn(delay) {
    if (Date.now() + delay >= dueAt) return;
    clearTimeout(timer);
    dueAt = Date.now() + delay;
    timer = setTimeout(() => {
      dueAt = Infinity;
      if (document.hidden) refreshIn(POLL);
      else htmx.trigger(live, "refresh");
    }, delay);
  }

  function keepUp() {
    // A hidden tab gives up its stream, because a browser has only six connections to a server.
    const { run, events } = (!document.hidden && live.querySelector("[data-events]")?.dataset) || {};
    if (run !== followed) {
      stream?.close();
      followed = run;
      stream = run && new EventSource(events);
      if (stream) stream.onmessage = () => refreshIn(Math.max(80, 3 * took));
    }
    if (live.querySelector("[data-poll]") || !offline.hidden) refreshIn(Math.max(POLL, 10 * took));
  }

  function toEnd() {
    if (live.querySelector("[data-keeps-to-end]")) scrollTo(0, document.body.scrollHeight);
  }

  const scrollers = () => [...live.querySelectorAll("aside, pre")];

  function placesOfWaits() {
    const cards = [...live.querySelectorAll(".wait")];
    return new Map(cards.map((card) => [card, card.getBoundingClientRect().top]));
  }

  function on(name, handle) {
    live.addEventListener(`htmx:${name}`, (event) => event.detail.target === live && handle(event));
  }

  on("beforeRequest", () => (askedAt = Date.now()));
  on("beforeSwap", ({ detail }) => {
    took = Date.now() - askedAt;
    const page = detail.serverResponse.slice(detail.serverResponse.indexOf("<body"));
    // A form that has been sent must stay on the page, to hear what became of it.
    if (page === shown || live.querySelector("form.htmx-request")) return (detail.shouldSwap = false);
    shown = page;
    scrolled = scrollers().map((element) => element.scrollTop);
    opened = [...live.querySelectorAll("details[id][open]")].map((details) => details.id);
    places = placesOfWaits();
    wasAtEnd = innerHeight + scrollY > document.body.scrollHeight - 80;
  });
  on("afterSwap", () => {
    for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
    scrollers().forEach((element, index) => (element.scrollTop = scrolled[index] ?? 0));
    if (wasAtEnd) toEnd();
    document.dispatchEvent(new Event("refreshed"));
    // A click that was meant for one approval must not land on another that has taken its place.
    for (const [card, top] of placesOfWaits()) {
      if (Math.abs(top - places.get(card)) < 2) continue;
      card.classList.add("moved");
      setTimeout(() => card.classList.remove("moved"), SETTLING);
    }
  });
  on("afterRequest", ({ detail }) => {
    offline.hidden = detail.xhr.status !== 0;
    keepUp();
  });
  document.addEventListener("visibilitychange", keepUp);
  document.addEventListener("changed", () => {
    refreshIn(0);
    toEnd();
  });
  toEnd();
  keepUp();
})();
