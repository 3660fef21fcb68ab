// The dashboard's controls. Text from the server is only ever set as text.
"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const pause = () => new Promise((wake) => setTimeout(wake, 500));
const { base } = document.documentElement.dataset; // the only path that the cookie is sent to

// The cookie has taken over, so the token need not stay in the address bar or the history.
const address = new URL(location);
address.searchParams.delete("token");
if (!address.pathname.startsWith(base)) address.pathname = base + address.pathname;
history.replaceState(null, "", address);

function toast(text, href) {
  const box = one(".toast");
  box.textContent = text;
  if (href) box.append(Object.assign(document.createElement("a"), { href, textContent: "Change" }));
  box.hidden = false;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => (box.hidden = true), 8000);
}

/** The API's answer, or null once its refusal has been shown. */
async function send(method, path, body) {
  const url = new URL(base + path, location);
  url.searchParams.set("project", document.body.dataset.project);
  const headers = { "content-type": "application/json", "x-llmeval-page": "1" };
  try {
    const reply = await fetch(url, { method, headers, body: body && JSON.stringify(body) });
    const answer = reply.ok ? await reply.json() : { error: await reply.text() };
    if (!answer.error) return answer;
    toast(answer.error);
  } catch {
    toast("The dashboard does not answer. Start it again with llmeval serve.");
  }
  return null;
}

function confirmed(question) {
  const dialog = one("dialog");
  one("p", dialog).textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => (dialog.onclose = () => answer(dialog.returnValue === "yes")));
}

async function change({ send: request, confirm, then }, body) {
  if (confirm && !(await confirmed(confirm))) return;
  if (await send(...request.split(" "), body)) then ? location.assign(then) : location.reload();
}
on("click", "button[data-send]", ({ dataset }) => change(dataset, JSON.parse(dataset.body ?? "null")));
on("submit", "form[data-send]", (form, event) => {
  event.preventDefault();
  change(form.dataset, Object.fromEntries(new FormData(form)));
});

// Menus and filters

/** A browser brings a form back as it was left, so it is left as this page's address has it. */
function leave(form, url) {
  form.reset();
  location.assign(url);
}
on("change", "form[data-auto]", (form) => {
  const url = new URL(location);
  if (form.dataset.auto === "keep") {
    for (const [name, value] of new FormData(form)) url.searchParams.set(name, value);
    url.searchParams.delete("against_eval");
  } else {
    Object.assign(url, { search: queryOf(form), hash: "" });
  }
  leave(form, url);
});
on("change", ".project select", (menu) => leave(menu.form, menu.value));
on("change", "#chosen", (form) => {
  one("[data-compare]").disabled = all(":checked", form).length < 2;
});
on("submit", "#chosen", (form, event) => {
  event.preventDefault(); // lists have the newest first, and a comparison starts from the oldest
  location.assign(`${base}/compare?${new URLSearchParams([...new FormData(form)].reverse())}`);
});

/** Fetch the list anew in place, so that the focus stays where it is. */
async function filter(form) {
  const url = (filter.latest = location.pathname + location.search);
  const text = await fetch(url).then((reply) => reply.text(), () => "");
  const page = new DOMParser().parseFromString(text, "text/html");
  if (url !== filter.latest) return;
  if (!one("[data-listing]", page)) return location.reload();
  one("[data-listing]").replaceWith(one("[data-listing]", page));
  for (const count of all("[data-count]", form)) {
    count.textContent = one(`[data-count="${count.dataset.count}"]`, page)?.textContent ?? "0";
  }
  localiseTimes();
}
let shownQuery = location.search;
addEventListener("popstate", () => location.search !== shownQuery && location.reload());
on("input", "[data-filters]", (form, event) => {
  remember(`?${queryOf(form)}${location.hash}`, event.target);
  shownQuery = location.search;
  clearTimeout(filter.timer);
  filter.timer = setTimeout(filter, event.target.type === "search" ? 200 : 0, form);
});
on("submit", "[data-filters]", (_, event) => event.preventDefault());

// Keys

addEventListener("keydown", (event) => {
  if (!isShortcut(event) || event.repeat || one("dialog").open) return;
  const control = all("[aria-keyshortcuts]").find((c) => c.getAttribute("aria-keyshortcuts") === event.key);
  if (!control) return;
  event.preventDefault();
  control.matches("input") ? control.focus() : control.click();
});

// Imports

ready(async () => {
  const notice = one("[data-importing]");
  if (!notice) return;
  let answer;
  while ((answer = await send("GET", "/api/import"))?.importing) await pause();
  // Where the reader may have typed or unfolded something, the page stays as it is.
  if (answer && !one(".evidence, [data-filters], .new-version")) return location.reload();
  one("span", notice).textContent = "Reload this page to see the runs that were imported.";
});

// On a phone the pages' links scroll sideways.
ready(() => {
  one("aside nav").scrollLeft = (one("aside [aria-current]")?.offsetLeft ?? 0) - 120;
});
