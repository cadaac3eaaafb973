// Refreshes a status page in place, says how fresh it is, and filters the list of sources.

import { morph } from "./morph.js";

const REFRESH_MS = 15_000;
const INCOMPLETE_REFRESH_MS = 2_000;
const TIMEOUT_MS = 10_000;

const byId = (id) => document.getElementById(id);
let updatedAt = Date.now();
let triedAt = Date.now();
let isUnreachable = false;

async function refresh() {
  triedAt = Date.now();
  try {
    // A URL that has a password in it cannot be fetched.
    const url = location.origin + location.pathname;
    const reply = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!reply.ok) throw new Error(reply.statusText);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    keepingPlace(() => {
      morph(document.body, fresh.body);
      applyFilter();
    });
    [updatedAt, isUnreachable] = [Date.now(), false];
  } catch {
    isUnreachable = true;
  }
  showAge();
}

// Scrolls so that what the reader is looking at stays where it is, whatever changes above it.
function keepingPlace(change) {
  const top = (element) => element.getBoundingClientRect().top;
  const isOnScreen = (element) => element.offsetParent && top(element) >= 0;
  const anchor = scrollY > 0 && [...document.querySelectorAll("main [id]")].find(isOnScreen);
  const before = anchor && top(anchor);
  change();
  if (anchor?.isConnected) scrollBy(0, top(anchor) - before);
}

function showAge() {
  const seconds = Math.round((Date.now() - updatedAt) / 1000);
  const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  byId("age").textContent = `, ${age} ago${isUnreachable ? ": the service does not answer" : ""}`;
  byId("freshness").classList.toggle("is-stale", isUnreachable);
}

function tick() {
  const wait = byId("freshness").dataset.complete === "true" ? REFRESH_MS : INCOMPLETE_REFRESH_MS;
  if (!document.hidden && Date.now() - triedAt >= wait) refresh();
  showAge();
}

const rows = () => [...document.querySelectorAll("#sources tbody tr")];

function applyFilter() {
  if (!byId("filter")) return;
  const words = byId("filter").value.toLowerCase().split(" ");
  for (const row of rows()) row.hidden = !words.every((word) => row.dataset.filter.includes(word));
  byId("no-match").hidden = !rows().length || rows().some((row) => !row.hidden);
}

// A slash goes to the filter, the arrows through the rows, and Enter from the filter to the first.
function onKey(event) {
  const filter = byId("filter");
  const stops = [filter, ...rows().filter((row) => !row.hidden).map((row) => row.querySelector("a"))];
  const at = stops.indexOf(event.target);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && at !== 0) filter.focus();
  else if (event.key === "Enter" && at === 0) stops[1]?.click();
  else if (step && at >= 0) stops[at + step]?.focus();
  else return;
  event.preventDefault();
}

if (byId("filter")) {
  byId("filter").addEventListener("input", applyFilter);
  addEventListener("keydown", onKey);
  // The browser puts the filter's text back when the reader returns to the page.
  addEventListener("pageshow", () => setTimeout(applyFilter));
}
setInterval(tick, 1000);
showAge();
