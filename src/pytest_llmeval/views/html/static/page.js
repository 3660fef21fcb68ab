// What every page does: the theme, local times, links into folded parts, and keys.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const ready = (action) => addEventListener("DOMContentLoaded", action);

/** Call `action` with the element that fits `selector` whenever an event reaches one. */
function on(type, selector, action) {
  addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) action(element, event);
  });
}

/** Whether a key is a shortcut, and not typing or one of the browser's own. */
function isShortcut(event) {
  const typing = event.target.closest?.("input:not([type=radio]), select, textarea");
  return !(typing || event.ctrlKey || event.metaKey || event.altKey);
}

/** A form's controls that have a value, as an address holds them. */
const queryOf = (form) => new URLSearchParams([...new FormData(form)].filter(([, value]) => value));

/** Put a change of `control` in the address, as a step that Back undoes. Typing is one step. */
function remember(url, control) {
  const typing = control.type === "search";
  history[typing && history.state?.typing ? "replaceState" : "pushState"]({ typing }, "", url);
}

function theme(chosen) {
  try {
    if (chosen) localStorage.setItem("llmeval-theme", chosen);
    chosen = localStorage.getItem("llmeval-theme");
  } catch {
    // A sandboxed frame has no storage, so the choice lasts until the page closes.
  }
  if (chosen) document.documentElement.dataset.theme = chosen;
  return chosen ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
}
theme();
on("click", "[data-theme-switch]", () => {
  theme((document.documentElement.dataset.theme ?? theme()) === "dark" ? "light" : "dark");
  dispatchEvent(new Event("themechange"));
});

const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
function localiseTimes() {
  for (const time of all("time")) {
    const date = new Date(time.dateTime);
    if (!isNaN(date)) time.textContent = localTime.format(date);
  }
  for (const option of all("option[data-time]")) {
    option.textContent = `${option.dataset.name} · ${localTime.format(new Date(option.dataset.time))}`;
  }
}
ready(localiseTimes);

/** A long text scrolls in its own box, which should start at its first change. */
function showChanges(within) {
  for (const box of all(".before .text, .after .text", within)) {
    const first = box.querySelector("del, ins")?.getBoundingClientRect();
    const below = first ? first.top - box.getBoundingClientRect().top : 0;
    if (below > box.clientHeight - 40) box.scrollTop += below - 60;
  }
}
ready(() => all("main > .evidence").forEach(showChanges));
addEventListener("toggle", ({ target }) => target.matches(".case[open]") && showChanges(target), true);

/** A long trace holds each line and message once. A step gets its repeats when it is opened. */
function fillRepeats(step) {
  const trace = step.closest(".trace");
  const itemsOf = (mark) => {
    const [list, start, stop] = mark.dataset.repeat.split(" ");
    return trace.lists.get(list).slice(start, stop);
  };
  if (!trace.lists) {
    trace.lists = new Map();
    for (const list of all("[data-list]", trace)) {
      const items = [...list.children].flatMap((item) => (item.dataset.repeat ? itemsOf(item) : item));
      trace.lists.set(list.dataset.list, items);
    }
  }
  // A repeated message may have repeated lines in it.
  for (let marks; (marks = all("[data-repeat]", step)).length; ) {
    for (const mark of marks) {
      const copies = document.createDocumentFragment();
      for (const item of itemsOf(mark)) copies.append(item.cloneNode(true));
      mark.replaceWith(copies);
    }
  }
}
addEventListener("toggle", ({ target }) => target.matches(".step[open]") && fillRepeats(target), true);

function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target?.matches("details")) return;
  for (let part = target; part; part = part.parentElement.closest("details")) part.open = true;
  target.scrollIntoView();
  target.querySelector("summary").focus({ preventScroll: true });
}
ready(() => unfold(location.hash));
on("click", "a[href^='#']", (link) => unfold(link.hash));

addEventListener("keydown", (event) => {
  if (!isShortcut(event)) return;
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "j" || event.key === "k") {
    const rows = all("[data-row]").filter((row) => !row.closest("[hidden]"));
    const here = rows.findIndex((row) => (row.closest(".case") ?? row).contains(event.target));
    rows[Math.max(here + (event.key === "j" ? 1 : -1), 0)]?.focus();
  }
});
