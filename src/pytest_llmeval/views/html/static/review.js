// Giving labels, in the review queue and on a case's page. Builds on dashboard.js.
"use strict";

on("click", "[data-label] button", async (button) => {
  const group = button.closest("[data-label]");
  if (group.inert) return;
  group.inert = true; // a key held down labels once
  const label = JSON.parse(group.dataset.label);
  const note = one("[name=note]")?.value ?? "";
  if (!(await send("POST", "/api/labels", { ...label, rating: Number(button.value), note }))) {
    group.inert = false;
    return;
  }
  const rating = [...button.childNodes].find((node) => node.nodeType === Node.TEXT_NODE).data;
  const said = [`Labelled ${label.id}: ${rating.toLowerCase()}.`, one("[data-case]")?.dataset.case];
  sessionStorage.setItem("llmeval-toast", JSON.stringify(said));
  location.reload();
});
ready(() => {
  const said = sessionStorage.getItem("llmeval-toast");
  sessionStorage.removeItem("llmeval-toast");
  if (said) toast(...JSON.parse(said));
});
on("keydown", "[name=note]", (note, { key }) => ["Enter", "Escape"].includes(key) && note.blur());
