// What the server cannot do: keys, tips, opening a call, and keeping a page current.
// Markup comes only from the server's templates; text is never made into markup here.
"use strict";

const PULSE_MS = 2000;
const root = document.documentElement;
const one = (selector, parent = document) => parent.querySelector(selector);
const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];

// Before anything is drawn, so that the other theme does not flash.
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = next;
  if (next === system) localStorage.removeItem("theme");
  else localStorage.theme = next;
}

async function load(address) {
  const reply = await fetch(address);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return { page, status: reply.status };
}

// Keeping the page current

const served = new Map(); // By id: each live region as the server last sent it.
let seenRevision = null;
let nextPulse = null;

function renew(page) {
  for (const fresh of all("[data-live]", page)) {
    const old = document.getElementById(fresh.id);
    if (!old || served.get(fresh.id) === fresh.outerHTML) continue;
    served.set(fresh.id, fresh.outerHTML);
    const atEnd = innerHeight + scrollY >= old.offsetTop + old.offsetHeight - 120;
    const [focused, top] = [document.activeElement, scrollY];
    const focusable = "a, button, summary, [tabindex]";
    const place = all(focusable, old).indexOf(focused);
    keepOpened(old, fresh);
    old.replaceWith(fresh);
    const sameLink = all("a", fresh).find((link) => link.href === focused.href);
    if (place >= 0) {
      const again = focused.isConnected ? focused : (sameLink ?? all(focusable, fresh)[place]);
      again?.focus({ preventScroll: true });
    }
    scrollTo(scrollX, top);
    if ("follow" in fresh.dataset && atEnd) showEnd();
  }
  markWords();
  showWaiting();
}

function keepOpened(old, fresh) {
  for (const opened of all("details[open][data-key]", old)) {
    const twin = one(`#${CSS.escape(opened.id)}`, fresh);
    if (twin?.dataset.key === opened.dataset.key) twin.replaceWith(opened);
    else if (twin?.matches(".nest")) twin.open = true;
  }
}

async function pulse() {
  const main = one("main");
  try {
    let { page, status } = await load(document.hidden ? "/pulse?unseen" : "/pulse");
    const revision = one("main", page).dataset.revision;
    const mustWait = document.hidden || String(getSelection());
    if (status === 200 && revision !== (seenRevision ?? main.dataset.revision) && !mustWait) {
      const own = await load(location.href);
      // A page that tells of a failure has no revision. A session may have come, or been forgotten.
      const hasFailed = !main.dataset.revision;
      if (own.status === (hasFailed ? 200 : 404)) return location.reload();
      if (!hasFailed) ({ page, status } = own);
      if (status === 200) seenRevision = revision;
    }
    one("#offline").hidden = status === 200;
    if (status === 200) renew(page);
  } catch {
    one("#offline").hidden = false;
  }
  pulseIn(document.hidden ? 5 * PULSE_MS : PULSE_MS);
}

function pulseIn(milliseconds) {
  clearTimeout(nextPulse);
  nextPulse = setTimeout(pulse, milliseconds);
}

function showWaiting() {
  const count = Number(one("#waiting").dataset.count);
  const title = document.title.replace(/^\(\d+ waiting\) /, "");
  document.title = count ? `(${count} waiting) ${title}` : title;
}

function showEnd() {
  one("#steps").lastElementChild?.scrollIntoView({ block: "end" });
}

function tick() {
  for (const clock of all("[data-since]")) {
    const seconds = Math.max(Math.floor((Date.now() - Date.parse(clock.dataset.since)) / 1000), 0);
    const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
    if (hours >= 48) clock.textContent = `${Math.floor(hours / 24)} days`;
    else if (hours) clock.textContent = `${hours} h ${minutes % 60} min`;
    else clock.textContent = minutes ? `${minutes} min` : `${seconds} s`;
  }
}

// A session

async function fill(opened) {
  const slot = one(":scope > [data-piece], :scope > .opened > [data-piece]", opened);
  if (slot.firstElementChild) return;
  slot.textContent = "Reading…";
  try {
    const { page } = await load(opened.dataset.fetch);
    slot.replaceChildren(one("#piece, main", page));
    slot.firstElementChild.removeAttribute("id");
  } catch {
    slot.textContent = "agentlogd ui does not answer. Start it again.";
  }
}

function markWords() {
  const step = one("#steps .focus");
  const words = new URLSearchParams(location.search).getAll("mark").filter(Boolean);
  if (!step || !words.length || one("mark", step)) return;
  if (step.matches(".call")) step.open = true;
  const pattern = new RegExp(`(${words.map((w) => w.replace(/\W/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(step, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts) {
    const marked = (word) => Object.assign(document.createElement("mark"), { textContent: word });
    text.replaceWith(...text.data.split(pattern).map((part, at) => (at % 2 ? marked(part) : part)));
  }
}

// Moving about

let current = null; // The id of the step that was last gone to.

function goTo(element) {
  for (let nest = element; (nest = nest.parentElement.closest("details")); ) {
    if (!element.matches("summary") || nest !== element.parentElement) nest.open = true;
  }
  (element.matches("details") ? one("summary", element) : element).focus({ preventScroll: true });
  element.scrollIntoView({ block: "center" });
  current = element.closest("#steps [id]")?.id;
}

// The first of `elements` after `from` in the page, or the last before it.
function neighbour(elements, from, forward) {
  const side = forward ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const beyond = (each) => !each.contains(from) && from.compareDocumentPosition(each) & side;
  return (from ? elements.filter(beyond) : elements).at(forward ? 0 : -1);
}

function stepTrouble(forward) {
  const from = document.activeElement.closest("#steps [id]") ?? document.getElementById(current);
  const next = neighbour(all("[data-trouble]"), from, forward);
  const beyond = one(forward ? "#next-trouble" : "#previous-trouble")?.dataset.beyond;
  if (next) goTo(next);
  else if (beyond) location.assign(beyond);
}

function stepRow(forward) {
  const rows = all("[data-row]").filter((row) => row.checkVisibility());
  const next = neighbour(rows, document.activeElement.closest("main *"), forward);
  if (next) goTo(next);
}

const KEYS = {
  "/": () => {
    const box = all(".box input").find((input) => input.checkVisibility());
    if (box) box.select();
    else location.assign("/sessions");
  },
  j: () => stepRow(true),
  k: () => stepRow(false),
  n: () => stepTrouble(true),
  p: () => stepTrouble(false),
};

async function copy(button) {
  const label = [...button.childNodes];
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
  } catch {
    return prompt("Copy this command:", button.dataset.copy); // Only loopback has a clipboard.
  }
  if (button.textContent === "Copied") return;
  button.textContent = "Copied";
  setTimeout(() => button.replaceChildren(...label), 1500);
}

function showTip({ target }) {
  const [tip, owner] = [one("#tip"), target.closest?.("[data-tip]")];
  tip.hidden = !owner;
  if (!owner) return;
  tip.textContent = owner.dataset.tip;
  const box = owner.getBoundingClientRect();
  const left = box.left + box.width / 2 - tip.offsetWidth / 2;
  tip.style.left = `${Math.max(8, Math.min(left, root.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(8, box.top - tip.offsetHeight - 6)}px`;
}

// The address is the page's state, so what is empty is kept out of it.
function submit(form) {
  const given = [...new FormData(form)].filter(([, value]) => value);
  location.assign(`${new URL(form.action).pathname}?${new URLSearchParams(given)}`);
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    one("#tip").hidden = true;
    one(".dates[open]")?.removeAttribute("open");
  }
  const isTyping = event.target.matches("input, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});
addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.id === "theme") switchTheme();
  else if (button?.id.endsWith("-trouble")) stepTrouble(button.id === "next-trouble");
  else if (button?.dataset.copy) copy(button);
});
addEventListener("change", ({ target }) => {
  if (target.form?.id !== "filters" || target.type === "search") return;
  if (target.name === "since") target.form.elements.until?.remove();
  sessionStorage.filter = target.name;
  submit(target.form);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  submit(event.target);
});
addEventListener("toggle", ({ target }) => target.open && target.dataset.fetch && fill(target), true);
addEventListener("visibilitychange", () => document.hidden || pulseIn(0));
addEventListener("pointerover", showTip);
addEventListener("focusin", showTip);
addEventListener("scroll", () => (one("#tip").hidden = true));
addEventListener("DOMContentLoaded", () => {
  for (const region of all("[data-live]")) served.set(region.id, region.outerHTML);
  markWords();
  showWaiting();
  if (one("[data-follow]")) showEnd();
  // Whoever changes a filter by keyboard goes on from there.
  one("#filters")?.elements[sessionStorage.filter]?.focus();
  sessionStorage.removeItem("filter");
  pulseIn(PULSE_MS / 2);
  setInterval(tick, 1000);
});
addEventListener("load", () => one("#steps .focus") && goTo(one("#steps .focus")));
