// The one place for a word to the person. It is in the sidebar, where it covers nothing.

const SHOWN_FOR = 6000;
const note = document.getElementById("note");
let timer;

/** A warning stays until it is closed. */
export function tell(text, isWarning = false) {
  clearTimeout(timer);
  note.firstElementChild.textContent = text;
  note.className = text ? (isWarning ? "warning" : "done") : "";
  if (!isWarning) timer = setTimeout(() => (note.className = ""), SHOWN_FOR);
}

/** Only the server's own sentence passes through the browser's storage, and nothing typed. */
export function tellOnNextPage(text) {
  sessionStorage.note = text;
}

tell(sessionStorage.note ?? "");
delete sessionStorage.note;
note.querySelector("button").addEventListener("click", () => tell(""));
document.addEventListener("keydown", ({ key }) => key === "Escape" && tell(""));
