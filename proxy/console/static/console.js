// Every page works without this script. It adds live updates, keys and the theme switch.
"use strict";

const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
}

// refresh replaces each live region with its newer self. The review being read is in none, so it never
// changes under its buttons.
async function refresh() {
  const answer = await fetch(document.body.dataset.follow || location.href);
  if (answer.status === 401) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const region of all("[data-live]")) {
    const next = fresh.getElementById(region.id);
    if (!next || next.innerHTML === region.innerHTML) continue;
    const focused = region.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const again = all("a", next).find((a) => a.getAttribute("href") === focused);
    if (focused && !again) continue; // The row that the reader is on stays.
    region.replaceChildren(...next.childNodes);
    again?.focus({ preventScroll: true });
  }
}

async function follow() {
  const stale = document.getElementById("stale");
  if (!document.hidden && !document.getElementById("pause")?.checked) {
    stale.hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(follow, 2000);
}

function step(by) {
  const rows = all("[data-row]");
  let at = rows.indexOf(document.activeElement);
  if (at < 0) at = rows.findIndex((row) => row.hasAttribute("aria-current"));
  rows[Math.min(Math.max(at + by, 0), rows.length - 1)]?.focus();
}

const keys = {
  j: () => step(1),
  k: () => step(-1),
  "/": () => document.querySelector("[role=search] input")?.focus(),
  d: () => document.querySelector(".decide [name=reason]")?.focus(),
  t: switchTheme,
  "?": () => document.getElementById("keys")?.togglePopover(),
};

let previous = "";
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const page = previous === "g" && all("[data-key]").find((a) => a.dataset.key === event.key);
  const action = page ? () => page.click() : keys[event.key];
  previous = event.key;
  if (action) {
    event.preventDefault();
    action();
  }
});

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme")?.addEventListener("click", switchTheme);
  if (document.body.hasAttribute("data-follow")) setTimeout(follow, 2000);
});
