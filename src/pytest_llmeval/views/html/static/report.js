// Filters the cases of a standalone report. The tags are those of gate/outline.py.
ready(() => {
  const form = document.querySelector("[data-filters]");
  if (!form) return;
  const cases = all(".case").map((node) => ({ node, tags: new Set(JSON.parse(node.dataset.tags)) }));
  const textOf = (entry) => (entry.text ??= entry.node.textContent.toLowerCase());

  function apply() {
    const { outcome, metric, test, slice, q } = Object.fromEntries(new FormData(form));
    const scoreTag = (state) => (metric ? `${state || "metric"}:${metric}` : state);
    const has = (entry, tag) => !tag || entry.tags.has(tag);
    const words = q.toLowerCase().split(/\s+/).filter(Boolean);
    const pool = cases.filter(
      (entry) =>
        has(entry, test && `test:${test}`) &&
        has(entry, slice && `slice:${slice}`) &&
        words.every((word) => textOf(entry).includes(word)),
    );
    for (const count of all("[data-count]", form)) {
      const tag = scoreTag(count.dataset.count);
      count.textContent = pool.filter((entry) => has(entry, tag)).length.toLocaleString("en");
    }
    const shown = new Set(pool.filter((entry) => has(entry, scoreTag(outcome))));
    for (const entry of cases) entry.node.hidden = !shown.has(entry);
    document.querySelector("[data-none]").hidden = shown.size > 0;
  }

  function follow(hash) {
    if (!hash.startsWith("#cases?")) return;
    const asked = new URLSearchParams(hash.slice("#cases?".length));
    form.reset();
    for (const [name, value] of asked) if (form.elements[name]) form.elements[name].value = value;
    apply();
    document.getElementById("cases").scrollIntoView();
  }

  form.addEventListener("input", apply);
  form.addEventListener("submit", (event) => event.preventDefault());
  on("click", "a[href^='#cases?']", (link) => follow(link.getAttribute("href")));
  apply();
  follow(location.hash);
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
