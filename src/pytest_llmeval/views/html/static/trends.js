// The overview's charts, drawn with uPlot. Runs are evenly spaced, whenever they happened.
"use strict";

const FORMATS = {
  quality: (share) => `${+(share * 100).toFixed(1)}%`,
  cost: (dollars) => `$${dollars.toLocaleString("en", { maximumSignificantDigits: 3 })}`,
  latency: (seconds) => (seconds < 1 ? `${+(seconds * 1000).toPrecision(3)} ms` : `${+seconds.toPrecision(3)} s`),
};

/** A canvas takes no CSS variable, so the page works out the colour. */
function colour(name, opacity = 100) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `color-mix(in srgb, var(--${name}) ${opacity}%, transparent)`;
  const found = getComputedStyle(probe).color;
  probe.remove();
  return found;
}

function drawMarks(plot, runs, colours) {
  const { ctx, bbox } = plot;
  const pixel = devicePixelRatio;
  ctx.save();
  runs.forEach((run, n) => {
    const x = plot.valToPos(n, "x", true);
    const value = plot.data[1][n];
    const blocked = run.verdict === "blocked" && !run.wrote_baseline;
    if (run.wrote_baseline) {
      Object.assign(ctx, { strokeStyle: colours.accent, lineWidth: pixel });
      ctx.setLineDash([3 * pixel, 3 * pixel]);
      ctx.beginPath();
      ctx.moveTo(x, bbox.top);
      ctx.lineTo(x, bbox.top + bbox.height);
      ctx.stroke();
      ctx.setLineDash([]);
    }
    if (value === null || !(blocked || runs.length <= 30)) return;
    Object.assign(ctx, { fillStyle: blocked ? colours.bad : colours.bar, strokeStyle: colours.card });
    ctx.lineWidth = 1.5 * pixel;
    ctx.beginPath();
    ctx.arc(x, plot.valToPos(value, "y", true), (runs.length > 30 ? 2.8 : 3.8) * pixel, 0, 2 * Math.PI);
    ctx.fill();
    ctx.stroke();
  });
  ctx.restore();
}

function chart(box, runs, latest) {
  const name = box.dataset.chart;
  const format = FORMATS[name];
  const reading = box.parentElement.querySelector("[data-reading]");
  const colours = Object.fromEntries(["accent", "bad", "bar", "card", "line", "muted"].map((c) => [c, colour(c)]));
  const [wash, clear] = [colour("bar", 24), colour("bar", 1)];
  const oneDay = new Date(runs.at(-1).created) - new Date(runs[0].created) < 864e5;
  const date = new Intl.DateTimeFormat(undefined, oneDay ? { timeStyle: "short" } : { month: "short", day: "numeric" });
  const axis = { stroke: colours.muted, font: '11px "llmeval Sans", sans-serif', ticks: { show: false }, gap: 4 };
  const read = ({ cursor }) => {
    const run = runs[cursor.idx ?? runs.length - 1];
    const label = run.run === latest ? "latest" : (run.versions[0] ?? localTime.format(new Date(run.created)));
    reading.textContent = `${run[name] === null ? "unknown" : format(run[name])} · ${label}`;
  };
  const range = (_, low, high) => {
    const room = Math.max((high - low) * 0.2, name === "quality" ? 0.01 : high * 0.05) || 1;
    return [Math.max(low - room, 0), name === "quality" ? Math.min(high + room, 1) : high + room];
  };
  const fill = ({ ctx, bbox }) => {
    const fade = ctx.createLinearGradient(0, bbox.top, 0, bbox.top + bbox.height);
    fade.addColorStop(0, wash);
    fade.addColorStop(1, clear);
    return fade;
  };
  const settings = {
    width: box.clientWidth,
    height: box.clientHeight,
    padding: [14, runs.length < 8 ? 26 : 10, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "trends" }, points: { size: 9, fill: colours.bar } },
    scales: { x: { time: false }, y: { range } },
    series: [{}, { stroke: colours.bar, width: 1.75, fill, points: { show: false } }],
    axes: [
      {
        ...axis,
        size: 24,
        grid: { show: false },
        splits: () => [...new Set([0.15, 0.5, 0.85].map((part) => Math.round(part * (runs.length - 1))))],
        values: (_, splits) => splits.map((n) => date.format(new Date(runs[n].created))),
      },
      {
        ...axis,
        space: 26,
        gap: 8,
        size: (_, labels) => 12 + 6.8 * Math.max(3, ...(labels ?? []).map((label) => label.length)),
        grid: { stroke: colours.line, width: 1 },
        values: (_, splits) => splits.map(format),
      },
    ],
    hooks: { draw: [(plot) => drawMarks(plot, runs, colours)], setCursor: [read], ready: [read] },
  };
  const plot = new uPlot(settings, [runs.map((_, n) => n), runs.map((run) => run[name])], box);
  const open = () => plot.cursor.idx != null && location.assign(`${base}/runs/${runs[plot.cursor.idx].run}`);
  plot.over.onclick = open;
  box.onkeydown = ({ key }) => {
    if (key === "Enter") open();
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step) return;
    const n = Math.min(Math.max((plot.cursor.idx ?? runs.length) + step, 0), runs.length - 1);
    plot.setCursor({ left: plot.valToPos(n, "x"), top: 10 });
  };
  return plot;
}

ready(async () => {
  const holder = document.querySelector("[data-trend]");
  if (!holder) return;
  const runs = JSON.parse(holder.dataset.trend);
  let plots = [];
  const draw = () => {
    for (const plot of plots) plot.destroy();
    plots = all("[data-chart]").map((box) => chart(box, runs, holder.dataset.latest));
  };
  await document.fonts.ready;
  new ResizeObserver(draw).observe(holder);
  addEventListener("themechange", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
});
