// Spend over time as SVG bars, with trips marked. The pointer or the arrow keys pick a bar to read.

import { byId, show, svg } from "./dom.js";
import { calendarDay, clock, count, sentence, usd } from "./format.js";

const HEIGHT = 190;
const PLOT = { top: 18, bottom: HEIGHT - 34, left: 54 };
const LABEL_ROOM = 84;
const SPANS = {
  hour: { summary: "in the last 60 minutes, by the minute", limit: "a minute", labelSeconds: [600, 1200, 1800] },
  day: { summary: "in the last 24 hours, by the quarter hour", labelSeconds: [3 * 3600, 6 * 3600, 12 * 3600] },
  month: { summary: "in the last 30 days, by the day", limit: "a day" },
};

const frame = byId("chart");
let chart = null;
let picked = null;

export function showChart(data) {
  if (data.span !== chart?.span) picked = null;
  chart = data;
  draw();
}

const barWidth = () => (frame.clientWidth - PLOT.left) / chart.usd.length;
const barOf = (at) => Math.min(chart.edges.findLastIndex((edge) => edge <= at), chart.usd.length - 1);

function draw() {
  if (!chart || !frame.clientWidth) return;
  const [width, step] = [frame.clientWidth, barWidth()];
  const highest = Math.max(...chart.usd);
  // A limit far above the bars would flatten them.
  const limit = chart.limit_usd && chart.limit_usd <= 4 * highest ? chart.limit_usd : null;
  const top = roundedUp(Math.max(highest, limit ?? 0) || 1);
  const x = (bar) => PLOT.left + bar * step;
  const y = (amount) => PLOT.bottom - (amount / top) * (PLOT.bottom - PLOT.top);
  const gap = step > 6 ? step * 0.14 : 0.4;
  const column = (kind, bar, from, height) =>
    svg("rect", { class: kind, x: x(bar) + gap, y: from, width: step - 2 * gap, height, rx: 1.5 });
  const level = (kind, amount) => svg("line", { class: kind, x1: PLOT.left, x2: width, y1: y(amount), y2: y(amount) });

  show("chart", svg("svg", { width, height: HEIGHT, "aria-hidden": "true" },
    picked !== null && svg("rect", { class: "picked", x: x(picked), y: PLOT.top, width: step, height: PLOT.bottom - PLOT.top }),
    [0, top / 2, top].flatMap((amount) => [
      level("grid", amount),
      svg("text", { x: PLOT.left - 8, y: y(amount) + 4, "text-anchor": "end" }, top >= 10 ? usd(amount).replace(".00", "") : usd(amount)),
    ]),
    chart.usd.map((amount, bar) => {
      const height = Math.max(PLOT.bottom - y(amount), 1.5);
      return amount > 0 && column("paid", bar, PLOT.bottom - height, height);
    }),
    chart.fallback_calls.map((calls, bar) => calls > 0 && column("stood-in", bar, PLOT.bottom + 4, 6)),
    limit && [level("limit", limit), svg("text", { x: PLOT.left + 4, y: y(limit) - 5 }, `limit ${usd(limit)} ${SPANS[chart.span].limit}`)],
    chart.trips.map((trip) =>
      svg("path", { class: "trip", d: `M${x(barOf(trip.at) + 0.5)} ${PLOT.bottom}V11l-4-8h8l-4 8` })),
    labels(step).filter(([bar]) => x(bar) < width - 26).map(([bar, text]) =>
      svg("text", { x: x(bar), y: HEIGHT - 4, "text-anchor": "middle" }, text))));
  show("readout", readout());
}

function roundedUp(amount) {
  const unit = 10 ** Math.floor(Math.log10(amount));
  return [1, 2, 4, 6, 8, 10].find((times) => times * unit >= amount) * unit;
}

function labels(step) {
  const starts = chart.edges.slice(0, -1);
  if (chart.span === "month") {
    const every = Math.ceil(LABEL_ROOM / step);
    return starts.flatMap((_, bar) => (bar % every ? [] : [[bar + 0.5, calendarDay(chart.days[bar])]]));
  }
  const choices = SPANS[chart.span].labelSeconds;
  const every = choices.find((seconds) => (seconds / (starts[1] - starts[0])) * step >= LABEL_ROOM) ?? choices.at(-1);
  const onTheClock = (at) => (at - 60 * new Date(at * 1000).getTimezoneOffset()) % every === 0;
  return starts.flatMap((at, bar) => (onTheClock(at) ? [[bar, clock(at)]] : []));
}

function readout() {
  if (picked === null) {
    const total = chart.usd.reduce((sum, amount) => sum + amount);
    return `${usd(total)} ${SPANS[chart.span].summary}.${chart.trips.length ? ` ${count(chart.trips.length, "trip")}.` : ""}`;
  }
  const when = chart.span === "month" ? calendarDay(chart.days[picked]) : clock(chart.edges[picked]);
  const calls = chart.fallback_calls[picked];
  const trips = chart.trips.filter((trip) => barOf(trip.at) === picked).map((trip) => sentence(`tripped: ${trip.reason}`));
  return [`${when}: ${usd(chart.usd[picked])}${calls ? `, and ${count(calls, "call")} on a fallback` : ""}.`, ...trips].join(" ");
}

function pick(bar) {
  picked = bar === null ? null : Math.min(Math.max(bar, 0), chart.usd.length - 1);
  byId("readout").ariaLive = picked === null ? "off" : "polite";
  draw();
}

for (const type of ["pointerdown", "pointermove"]) {
  frame.addEventListener(type, (event) =>
    pick(Math.floor((event.clientX - frame.getBoundingClientRect().left - PLOT.left) / barWidth())));
}
frame.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && pick(null));
frame.addEventListener("blur", () => pick(null));
frame.addEventListener("keydown", (event) => {
  const from = picked ?? chart.usd.length;
  const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: Infinity, Escape: null }[event.key];
  if (to === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  pick(to);
});
new ResizeObserver(draw).observe(frame);
