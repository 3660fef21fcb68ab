// Filters the cases of a standalone report. The tags are those of summary/run.py.
// The address holds the filters and what is unfolded, as in #cases?outcome=broke&open=c1-case.
ready(() => {
  const form = document.querySelector("[data-filters]");
  if (!form) return;
  const START = "#cases?";
  const folded = (text) => text.toLowerCase().toUpperCase(); // as Python's casefold, for ß and ς
  const cases = all(".case").map((node) => ({ node, tags: new Set(JSON.parse(node.dataset.tags)) }));
  const wordsOf = (entry) => (entry.words ??= folded(entry.node.dataset.words));

  function apply() {
    const { outcome, metric, test, slice, q } = Object.fromEntries(new FormData(form));
    const scoreTag = (state) => (metric ? `${state || "metric"}:${metric}` : state);
    const has = (entry, tag) => !tag || entry.tags.has(tag);
    const words = folded(q).split(/\s+/).filter(Boolean);
    const pool = cases.filter(
      (entry) =>
        has(entry, test && `test:${test}`) &&
        has(entry, slice && `slice:${slice}`) &&
        words.every((word) => wordsOf(entry).includes(word)),
    );
    for (const count of all("[data-count]", form)) {
      const tag = scoreTag(count.dataset.count);
      count.textContent = pool.filter((entry) => has(entry, tag)).length.toLocaleString("en");
    }
    const shown = new Set(pool.filter((entry) => has(entry, scoreTag(outcome))));
    for (const entry of cases) entry.node.hidden = !shown.has(entry);
    document.querySelector("[data-none]").hidden = shown.size > 0;
  }

  function address() {
    const query = queryOf(form);
    for (const part of all(".case[open], .case[open] details[id][open]")) query.append("open", part.id);
    return START + query;
  }

  /** Make the page show what the address says. */
  function follow() {
    const asked = new URLSearchParams(location.hash.startsWith(START) ? location.hash.slice(START.length) : "");
    form.reset();
    for (const control of all("[name]", form)) {
      const value = asked.get(control.name) ?? "";
      if (control.type === "radio") {
        if (control.value === value) control.checked = true;
        continue;
      }
      if (control.options && ![...control.options].some((option) => option.value === value)) {
        control.add(new Option(value));
      }
      control.value = value;
    }
    apply();
    const open = asked.getAll("open");
    for (const part of all("details[id]")) part.open = open.includes(part.id);
    unfold(location.hash);
  }

  function scrollToList() {
    (document.querySelector(".case[open]:not([hidden])") ?? form.closest("section")).scrollIntoView();
  }

  form.addEventListener("input", ({ target }) => {
    apply();
    remember(address(), target);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("popstate", follow);
  addEventListener(
    "toggle",
    ({ target }) => target.id && history.replaceState(history.state, "", address()),
    true,
  );
  on("click", "a[href^='#']", (link, event) => {
    event.preventDefault(); // page.js has unfolded a link's part, and the filters stay
    if (!link.hash.startsWith(START)) return;
    history.pushState(null, "", link.hash);
    follow();
    scrollToList();
  });
  follow();
  if (location.hash.startsWith(START)) scrollToList();
});

// The page holds each attachment once, at its first use.
ready(() => {
  const addresses = new Map();
  for (const node of all("[data-file]")) {
    const name = node.tagName === "IMG" ? "src" : "href";
    if (node.hasAttribute(name)) addresses.set(node.dataset.file, node.getAttribute(name));
    else node.setAttribute(name, addresses.get(node.dataset.file));
  }
});
