// Giving labels, in the review queue and on a case's page. Builds on dashboard.js.
// Only a click on a rating, or Enter, saves one. No other key does anything but type.
"use strict";

/** Save `rating` for the output of `group`, which has `data-label`. */
async function saveLabel(group, rating, word) {
  if (group.inert) return;
  group.inert = true;
  const { request, label, then } = group.dataset;
  const body = { ...JSON.parse(label), rating, note: one("[name=note]", group)?.value };
  const saved = await send(...request.split(" "), body);
  if (!saved) return void (group.inert = false);
  const said = [`Labelled ${saved.case}: ${word}.`, `${base}/review/label?id=${saved.id}`];
  sessionStorage.setItem("llmeval-toast", JSON.stringify(said));
  then ? location.assign(then) : location.reload();
}
on("click", "[data-label] [data-answer]", (button, event) => {
  // The second click of a double click may come down on the next output.
  if (event.detail < 2) saveLabel(button.closest("[data-label]"), Number(button.value), button.dataset.answer);
});
ready(() => {
  const said = sessionStorage.getItem("llmeval-toast");
  sessionStorage.removeItem("llmeval-toast");
  if (said) toast(...JSON.parse(said));
});

// The keyboard, as in `llmeval review`: an answer, any note, and Enter.

/** The rating that `text` stands for and its word, or null. */
function readAnswer(form, text) {
  const word = text.toLowerCase().replace(/[,:;]$/, "");
  const scale = JSON.parse(form.dataset.scale);
  if (!scale) return /^p(ass)?$/.test(word) ? [1, "pass"] : /^f(ail)?$/.test(word) ? [0, "fail"] : null;
  const rating = /^-?\d+(\.\d+)?$/.test(word) ? Number(word) : NaN;
  return scale[0] <= rating && rating <= scale[1] ? [rating, word] : null;
}

addEventListener("keydown", (event) => {
  const field = one(".ballot [name=answer]");
  if (!field || !isShortcut(event) || !/^\S$/.test(event.key) || one("dialog").open) return;
  field.focus();
  field.select();
});
on("input", ".ballot [name=answer]", (field) => {
  const { form } = field;
  const [, first, rest] = field.value.match(/^(\S+)\s(.*)/) ?? [];
  if (first) {
    const { note } = form.elements;
    const isAnswer = readAnswer(form, first);
    if (!isAnswer || rest) note.value = `${note.value} ${isAnswer ? rest : field.value}`.trimStart();
    field.value = isAnswer ? first : field.defaultValue;
    note.focus();
    note.setSelectionRange(isAnswer && !rest ? 0 : note.value.length, note.value.length);
  }
  const [rating] = readAnswer(form, field.value) ?? [];
  for (const button of all("[data-answer]", form)) {
    button.setAttribute("aria-pressed", Number(button.value) === rating);
  }
});
on("submit", ".ballot", (form, event) => {
  event.preventDefault();
  const field = form.elements.answer;
  const answer = readAnswer(form, field.value.trim());
  if (answer) return saveLabel(form, ...answer);
  if (/^s(kip)?$/i.test(field.value) && one("[data-skip]")) return one("[data-skip]").click();
  toast(`Nothing was saved. Choose a rating, or type ${field.placeholder} as the answer.`);
  field.focus();
  field.select();
});

// The address names the output that is shown, so that Back and a pasted link come to the same one.
ready(() => {
  const address = one(".ballot")?.dataset.address;
  if (address) history.replaceState(null, "", address);
});
addEventListener("pageshow", (event) => event.persisted && one("[data-label]") && location.reload());
