"use strict";
// The page works without this script. It adds the search, copying, local times, and changes without a reload.
const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const localTime = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", hour: "numeric", minute: "2-digit" });

function applySearch() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const rows = all("[data-name]");
  for (const row of rows) row.hidden = !words.every((word) => row.dataset.name.toLowerCase().includes(word));
  byId("search").hidden = rows.length === 0;
  byId("no-match").hidden = rows.length === 0 || rows.some((row) => !row.hidden);
}

function decorate(root) {
  for (const time of all("time", root)) time.textContent = localTime.format(new Date(time.dateTime));
  const waiting = all("[data-waiting]").length;
  document.title = waiting ? `(${waiting}) postern` : "postern";
  applySearch();
}

// When a request leaves the list, the next one moves under the pointer, and must not get a click that was meant for the first.
let shiftedAt = -Infinity;
const waitingIn = (root) => all("[data-waiting]", root).map((request) => request.dataset.waiting).join();

// replace keeps what the user has typed, where they are, and how far they have scrolled.
function replace(fresh) {
  const old = byId(fresh.id);
  const focused = old.contains(document.activeElement) && document.activeElement;
  const kept = all("input[id], ul[id]", old).map(({ id, value, scrollTop }) => ({ id, value, scrollTop }));
  if (!waitingIn(fresh).startsWith(waitingIn(old))) shiftedAt = performance.now();
  old.replaceWith(fresh);
  decorate(fresh);
  for (const { id, ...state } of kept) Object.assign(byId(id) ?? {}, state);
  if (focused) (byId(focused.id) ?? fresh.closest("section")?.querySelector("h2") ?? byId("targets-title")).focus({ preventScroll: true });
}

let noticeTimer;
function notify(text, good) {
  Object.assign(byId("notice"), { textContent: text, className: good ? "message" : "message bad" });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), good ? 10000 : 30000);
}

function setOffline(text) {
  if (byId("offline").textContent !== text) Object.assign(byId("offline"), { textContent: text, hidden: !text });
  document.body.classList.toggle("offline", Boolean(text));
}

async function follow() {
  let cause = "";
  for (;;) {
    // After a break it gives no versions, so that the answer comes at once.
    const versions = byId("offline").hidden ? all("[data-version]").map((section) => [section.id, section.dataset.version]) : [];
    try {
      const response = await fetch("/changes?" + new URLSearchParams(versions));
      const text = await response.text();
      if (response.status === 403) return location.assign("/"); // the port now leads to a guest's login
      if (response.ok) {
        const parsed = Object.assign(document.createElement("template"), { innerHTML: text });
        [...parsed.content.children].forEach(replace);
        setOffline((cause = ""));
        continue;
      }
      cause = text + " ";
    } catch {
      // The forward is gone.
    }
    setOffline(cause + "This page has lost its connection to the gateway. It resumes when your ssh or postern connect is running again.");
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-in-place]")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  if (form.closest("[data-waiting]") && performance.now() - shiftedAt < 1000) {
    return notify("The list has just changed, so nothing was sent. Check the request, and answer it again.", false);
  }
  form.ariaBusy = "true";
  try {
    const action = event.submitter?.getAttribute("formaction") ?? form.getAttribute("action");
    const response = await fetch(action, { method: "POST", headers: { Accept: "text/plain" }, body: new URLSearchParams(new FormData(form)) });
    const isText = response.headers.get("Content-Type").startsWith("text/plain");
    notify(isText ? await response.text() : "The gateway refused that. Reload the page.", response.ok);
    if (response.ok) for (const { id } of all("input[id]", form)) Object.assign(byId(id) ?? {}, { value: "" });
  } catch {
    notify("The gateway did not answer, so that may not have happened. Check that your ssh is running.", false);
  }
  form.ariaBusy = null;
});

document.addEventListener("click", async (event) => {
  const copy = event.target.closest("[data-copy]");
  const ask = event.target.closest("[data-ask]");
  if (copy) {
    const command = copy.parentElement.querySelector("code");
    try {
      await navigator.clipboard.writeText(command.textContent);
      notify("Copied: " + command.textContent, true);
    } catch {
      getSelection().selectAllChildren(command);
      notify("The browser does not allow copying. The command is selected, so copy it yourself.", false);
    }
  } else if (ask) {
    event.preventDefault();
    byId("ask-target").value = ask.dataset.ask;
    byId(/[*\/]|\d-\d+$/.test(ask.dataset.ask) ? "ask-target" : "ask-reason").focus(); // a pattern has yet to be made one target
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("search").focus();
  }
});

byId("search").addEventListener("input", applySearch);
if (location.pathname !== "/") history.replaceState(null, "", "/"); // a reload must not present the provider's code again
notify(byId("notice").textContent, true);
decorate(document);
follow();
