// Live updates and actions.

import "./elements.js";
import { mergeChildren } from "./merge.js";

const RECONNECT_MS = 500;
const NOTIFICATION_MS = 6000;
const MESSAGES = {
  live: "Live",
  unreachable: "Disconnected, so this page may be outdated. It reconnects when kxm dash is running.",
  unauthorized: "This session is no longer valid. Open the URL that kxm dash printed.",
};

const main = document.querySelector("main");
const connection = document.getElementById("connection");
const confirmation = document.getElementById("confirmation");
const notification = document.getElementById("notification");
let eventSource, reconnectTimer, notificationTimer, centeredDiagram;
let isRefreshing = false;
let isOutdated = false;
let actionRevision = 0;

function showConnectionState(state) {
  if (connection.textContent === MESSAGES[state]) return;
  connection.textContent = MESSAGES[state];
  connection.dataset.state = state === "live" ? "live" : "disconnected";
}

/** A hidden tab has no stream, because browsers allow only six connections to a server. */
function connectEvents() {
  clearTimeout(reconnectTimer);
  eventSource?.close();
  if (document.hidden) return;
  eventSource = new EventSource("/events");
  eventSource.onmessage = refreshPage;
  eventSource.onerror = () => {
    const isRejected = eventSource.readyState === EventSource.CLOSED;
    showConnectionState(isRejected ? "unauthorized" : "unreachable");
    eventSource.close();
    reconnectTimer = setTimeout(connectEvents, RECONNECT_MS);
  };
}

/** Merge the current state into the page. Calls during a request cause one more request. */
async function refreshPage() {
  isOutdated = true;
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    while (isOutdated) {
      isOutdated = false;
      const startedAt = performance.now();
      await mergeCurrentPage();
      // Under a stream of events, leave the server idle for half of the time.
      await new Promise((resolve) => setTimeout(resolve, performance.now() - startedAt));
    }
  } catch {
    showConnectionState("unreachable");
  } finally {
    isRefreshing = false;
  }
}

async function mergeCurrentPage() {
  const [url, revision] = [location.href, actionRevision];
  const html = await (await fetch(url)).text();
  const nextDocument = new DOMParser().parseFromString(html, "text/html");
  const nextMain = nextDocument.querySelector("main");
  if (!nextMain) throw new Error("the response is not a page");
  if (url !== location.href) return;
  showConnectionState("live");
  // A page from the middle of an action would show its form as stale, or its run without a driver.
  if (revision !== actionRevision || main.querySelector("form[aria-busy]")) return;
  // A transient error, such as a hub's restart, must not replace a form that is being filled in.
  const hasInput = Array.from(main.querySelectorAll("textarea")).some((field) => field.value);
  const pageError = nextMain.querySelector("#page-error");
  if (pageError && hasInput) return showNotification(pageError.textContent.trim(), false);
  document.title = nextDocument.title;
  mergeChildren(main, nextMain);
  centerDiagram();
}

/** Scroll a new diagram that overflows its card to its steps, which are below the start dot. */
function centerDiagram() {
  const diagram = document.getElementById("diagram");
  if (!diagram || diagram === centeredDiagram) return;
  centeredDiagram = diagram;
  const startDot = diagram.querySelector("ellipse").getBoundingClientRect();
  const card = diagram.getBoundingClientRect();
  diagram.scrollLeft += startDot.x - (card.x + card.width / 2);
}

function showNotification(message, isSuccess) {
  clearTimeout(notificationTimer);
  notification.className = isSuccess ? "good" : "bad";
  notification.hidden = false;
  notification.firstElementChild.textContent = isSuccess ? message : `Error: ${message}`;
  if (isSuccess) notificationTimer = setTimeout(() => (notification.hidden = true), NOTIFICATION_MS);
}

function requestConfirmation(button) {
  confirmation.querySelector("h2").textContent = `${button.textContent}?`;
  confirmation.querySelector("p").textContent = button.dataset.confirm;
  confirmation.returnValue = "";
  confirmation.showModal();
  return new Promise((resolve) => {
    confirmation.onclose = () => resolve(confirmation.returnValue === "confirmed");
  });
}

async function submitAction(form, button) {
  // Read before the confirmation, during which the page may change.
  const request = { method: "POST", body: new URLSearchParams(new FormData(form, button)) };
  const url = form.getAttribute("action");
  if (form.ariaBusy || (button?.dataset.confirm && !(await requestConfirmation(button)))) return;
  form.ariaBusy = "true";
  try {
    const response = await fetch(url, request);
    const isJson = response.headers.get("content-type").startsWith("application/json");
    const result = isJson ? await response.json() : { message: await response.text() };
    if (result.location) return location.assign(result.location);
    showNotification(result.message, response.ok);
    if (response.ok) {
      form.reset();
      if (form.dataset.stale) form.remove();
    }
  } catch {
    showNotification("kxm dash did not respond. Check the run before you repeat this.", false);
  }
  form.ariaBusy = null;
  actionRevision += 1;
  refreshPage();
}

main.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  submitAction(event.target, event.submitter);
});
main.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  refreshPage();
});
notification.querySelector("button").addEventListener("click", () => (notification.hidden = true));
document.addEventListener("visibilitychange", connectEvents);
window.addEventListener("popstate", refreshPage);
window.addEventListener("pageshow", (event) => {
  // The back button restores a form that is still busy with the action that left the page.
  if (event.persisted) main.querySelector("form[aria-busy]")?.removeAttribute("aria-busy");
});
centerDiagram();
connectEvents();
