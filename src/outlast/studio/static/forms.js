// What follows a form's reply, and the few forms that the browser handles itself.
(() => {
  const note = document.getElementById("note");
  const edited = new Set();
  let noteTimer;

  function tell(text, isWarning) {
    clearTimeout(noteTimer);
    Object.assign(note, { hidden: !text, textContent: text, className: isWarning ? "warning" : "" });
    if (!isWarning) noteTimer = setTimeout(() => (note.hidden = true), 5000);
  }

  function leave(text, to) {
    sessionStorage.note = text;
    if (!to) sessionStorage.typed = JSON.stringify([...edited].filter(isKeepable).map(typedInto));
    if (to && new URL(to, location).href !== location.href.split("#")[0]) location.assign(to);
    else location.reload();
  }

  // A reload shows what has changed, and must not lose what is typed into the page's other forms.
  const isKeepable = (form) => form.isConnected && !form.querySelector(".secret, .fault");
  const typedInto = (form) => [form.getAttribute("hx-post"), [...new FormData(form)].filter(([, value]) => typeof value === "string")];
  for (const [address, values] of JSON.parse(sessionStorage.typed ?? "[]")) {
    const form = [...document.forms].find((form) => form.getAttribute("hx-post") === address);
    for (const [name, value] of form ? values : []) {
      Object.assign(form.elements.namedItem(name) ?? {}, { value });
      edited.add(form);
    }
  }
  delete sessionStorage.typed;

  tell(sessionStorage.note);
  delete sessionStorage.note;
  note.addEventListener("click", () => tell(""));
  document.querySelector(".side [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });

  document.addEventListener("done", ({ target, detail }) => {
    edited.delete(target);
    if (detail.to || !document.getElementById("live")) return leave(detail.note, detail.to);
    target.closest(".wait")?.querySelectorAll("form").forEach((form) => edited.delete(form));
    tell(detail.note, detail.isWarning);
    document.dispatchEvent(new Event("changed"));
  });

  document.addEventListener("htmx:beforeRequest", ({ target }) => {
    if (!target.matches("form")) return;
    target.querySelector(".problem").replaceChildren();
    target.querySelectorAll(".fault").forEach((fault) => fault.remove());
    target.querySelectorAll("[aria-invalid]").forEach((field) => (field.ariaInvalid = null));
    if (target.matches(".composer")) clearUnlessRefused(target);
  });

  // At once, because the next message may be under way before the reply comes.
  function clearUnlessRefused(form) {
    const box = form.querySelector("textarea");
    const sent = box.value;
    box.value = "";
    const restore = ({ detail }) => {
      if (detail.xhr.status === 204) form.elements.files.value = "";
      else box.value = sent + box.value;
    };
    form.addEventListener("htmx:afterRequest", restore, { once: true });
  }

  document.addEventListener("refreshed", () => {
    for (const form of [...edited].filter((form) => !form.isConnected)) {
      edited.delete(form);
      const typed = [...form.querySelectorAll("input, textarea")].map(({ value }) => value).join(" ");
      tell(`What you were answering has been decided, or is now on the next page. You had typed: ${typed}`, true);
    }
  });

  // Each fault moves to its field. The whole message stays only if one of them has none.
  document.addEventListener("htmx:afterSwap", ({ target }) => {
    const message = target.querySelector(":scope > [data-faults]");
    if (!message) return;
    if (target.closest(".action")) {
      tell(message.textContent, true); // A refresh would wipe it from beside its button.
      return message.remove();
    }
    const fields = [...target.closest("form").querySelectorAll(".field [name]")];
    const placed = Object.entries(JSON.parse(message.dataset.faults)).map(([path, text]) => {
      const field = fields.find(({ name }) => `:${path}.`.startsWith(`${name}.`));
      if (!field) return null;
      field.ariaInvalid = "true";
      field.after(Object.assign(document.createElement("small"), { className: "fault", textContent: text }));
      return field;
    });
    placed.find(Boolean)?.focus();
    if (placed.length && placed.every(Boolean)) message.remove();
  });

  for (const failure of ["htmx:sendError", "htmx:responseError"]) {
    document.addEventListener(failure, ({ target }) => {
      if (target.matches("form")) tell("The server failed or did not answer. Check whether it was done before you try again.", true);
    });
  }

  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") tell("");
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches("[data-enter-sends]")) {
      event.preventDefault();
      event.target.form.querySelector("button").click();
    }
  });

  document.addEventListener("input", ({ target }) => target.form?.matches("[hx-post]") && edited.add(target.form));
  addEventListener("beforeunload", (event) => {
    if ([...edited].some((form) => form.querySelector("[data-guarded]"))) event.preventDefault();
  });

  document.addEventListener("click", async ({ target }) => {
    if (!target.dataset.copy) return;
    getSelection().selectAllChildren(target.previousElementSibling);
    const isCopied = await navigator.clipboard?.writeText(target.dataset.copy).then(() => true, () => false);
    tell(isCopied ? "Copied." : "It is selected, for you to copy.");
  });

  document.addEventListener("submit", (event) => {
    const form = event.target;
    const handle = form.matches("[data-preferences]") ? remember : form.matches("[data-uploads]") && upload;
    if (!handle) return;
    event.preventDefault();
    handle(form);
  });

  document.addEventListener("change", async ({ target }) => {
    const name = target.dataset.readsInto;
    if (name) target.form.elements[name].value = (await target.files[0]?.text()) ?? "";
  });

  function remember(form) {
    for (const [name, value] of new FormData(form)) {
      document.cookie = `${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=lax`;
    }
    leave("Remembered.");
  }

  // Straight to the API, which streams, so that a file of any size fits.
  async function upload(form) {
    form.inert = true;
    try {
      await ("ingests" in form.dataset ? ingest : store)(form.elements, form.dataset);
    } catch (error) {
      tell("");
      form.querySelector(".problem").textContent = error.message;
    } finally {
      form.inert = false;
    }
  }

  async function store({ bucket, folder, files }, { uploads, agent }) {
    const prefix = folder.value.split("/").filter(Boolean).map((part) => `${part}/`).join("");
    const at = (...parts) => [uploads, ...parts.map(encodeURIComponent)].join("/");
    for (const file of files.files) {
      const key = prefix + file.name;
      const query = new URLSearchParams({ agent, prefix: key, limit: 1 });
      const { data } = await call(`${at(bucket.value)}?${query}`);
      if (data[0]?.key === key && !confirm(`Replace ${key}?`)) return;
      tell(`Uploading ${file.name}…`);
      await call(`${at(bucket.value, key)}?${new URLSearchParams({ agent })}`, { method: "PUT", body: file });
    }
    leave("Uploaded.", `${location.pathname}?${new URLSearchParams({ agent, bucket: bucket.value, folder: prefix })}`);
  }

  async function ingest({ collection, encoding, files }, { uploads }) {
    const body = new FormData();
    for (const file of files.files) {
      body.append("id", file.name);
      body.append("file", file);
    }
    const query = new URLSearchParams(encoding.value.trim() ? { encoding: encoding.value.trim() } : {});
    tell("Uploading…");
    const { run_id: run } = await call(`${uploads}/${encodeURIComponent(collection.value)}/files?${query}`, { method: "POST", body });
    leave("Uploaded.", `${location.pathname}?${new URLSearchParams({ collection: collection.value, run })}`);
  }

  async function call(url, options) {
    const body = await (await fetch(url, options)).json();
    if (body.error) throw new Error(body.error.message);
    return body;
  }
})();
