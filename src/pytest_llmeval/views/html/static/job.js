// "Run all evals" and its progress. Builds on dashboard.js.
"use strict";

const isGoing = (job) => job.state === "running" || job.state === "cancelling";

function showJob(job) {
  const box = one("[data-job]");
  const number = (value) => value.toLocaleString("en");
  const titles = {
    running: job.planned ? "Running the evals" : "Collecting the evals",
    cancelling: "Cancelling",
    cancelled: "Cancelled",
    finished: job.output ? `pytest ended with status ${job.code} and no verdict` : "Finished",
  };
  box.hidden = false;
  one("[data-job-title]").textContent = titles[job.state];
  one("[data-job-counts]").textContent = [
    job.planned && `${number(job.done)} of ${number(job.planned)}`,
    job.missed && `${number(job.missed)} missed`,
    job.errors && `${number(job.errors)} with errors`,
    `${Math.round(job.seconds)} s`,
  ]
    .filter(Boolean)
    .join(" · ");
  one("progress").value = job.planned ? job.done / job.planned : 0;
  one("[data-cancel]").hidden = job.state !== "running";
  Object.assign(one("[data-job-link]"), { hidden: isGoing(job) || !job.run, href: `${base}/runs/${job.run}` });
  Object.assign(one("pre", box), { hidden: job.state !== "finished" || !job.output, textContent: job.output });
  one("[data-run-all]").disabled = isGoing(job);
}

/** It asks until it gets an answer, since the run goes on whether or not this page can see it. */
async function currentJob() {
  for (;;) {
    try {
      const reply = await fetch(`${base}/api/job`, { signal: AbortSignal.timeout(10_000) });
      if (reply.ok) return await reply.json();
    } catch {
      // Said below, as for a refusal.
    }
    one("[data-job]").hidden = false;
    one("[data-job-title]").textContent = "The dashboard does not answer. Trying again";
    await new Promise((wake) => setTimeout(wake, 1500));
  }
}

async function follow(job) {
  for (showJob(job); isGoing(job); showJob(job)) {
    await pause();
    job = await currentJob();
  }
  if (job.state !== "finished" || job.output || location.pathname !== `${base}/`) return;
  // The overview has the newest run, which may be a terminal's, so the link to this one stays.
  sessionStorage.setItem("llmeval-job", JSON.stringify(job));
  location.reload();
}

on("click", "[data-run-all]", async (button) => {
  button.disabled = true;
  const started = await send("POST", "/api/job");
  const job = started ?? (await currentJob()); // another tab may have started it
  if (started || isGoing(job)) return follow(job);
  one("[data-job]").hidden = true;
  button.disabled = false;
});
on("click", "[data-cancel]", () => send("DELETE", "/api/job"));
ready(async () => {
  const finished = sessionStorage.getItem("llmeval-job");
  if (!one("[data-importing]")) sessionStorage.removeItem("llmeval-job"); // or it loads once more
  if (one("[data-run-all]").disabled) follow(await currentJob());
  else if (finished) showJob(JSON.parse(finished));
});
