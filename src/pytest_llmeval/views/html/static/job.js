// "Run all evals" and its progress. Builds on dashboard.js.
"use strict";

function showJob(job) {
  const box = one("[data-job]");
  const going = job.state === "running" || job.state === "cancelling";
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
  Object.assign(one("[data-job-link]"), { hidden: going || !job.run, href: `${base}/runs/${job.run}` });
  Object.assign(one("pre", box), { hidden: job.state !== "finished" || !job.output, textContent: job.output });
  one("[data-run-all]").disabled = going;
  return going;
}

async function follow(job) {
  while (job && showJob(job)) {
    await pause();
    job = await send("GET", "/api/job");
  }
  if (job?.state === "finished" && !job.output && location.pathname === `${base}/`) location.reload();
}
on("click", "[data-run-all]", async () => follow(await send("POST", "/api/job")));
on("click", "[data-cancel]", () => send("DELETE", "/api/job"));
ready(async () => {
  if (one("[data-run-all]").disabled) follow(await send("GET", "/api/job"));
});
