// The top of the page: the state with its reasons, and spend against each limit.

import { byId, html, show, stretch } from "./dom.js";
import { clock, count, duration, moment, sentence, usd } from "./format.js";

const WARN_AT = 0.8;
const HEADLINES = { running: "Running", fallback: "On fallback", budget_spent: "Budget spent", tripped: "Tripped" };

const stopsEveryone = (status) => status.trips.some((trip) => trip.scope === "everyone");

export function showState(status) {
  const stopped = status.trips.some((trip) => trip.rule === "stop");
  const headline = stopped ? "Stopped" : HEADLINES[status.state];
  document.title = `${headline} · ${usd(status.spend_today)} today · llm-cb`;
  byId("state").dataset.state = status.state;
  byId("reset").hidden = !status.locked;
  byId("stop").hidden = stopped;
  show("headline", headline);
  show("reasons", reasons(status));
  show("meters", meters(status));
  show("pace", pace(status));
  show("held", held(status));
}

function reasons(status) {
  const { trips, now } = status;
  const changes = status.fallbacks.map((change) =>
    html("p", {}, html("b", {}, change.tier), ` is answering in place of ${change.wanted}`, change.reason ? ` (${change.reason}).` : "."),
  );
  if (trips.length) {
    const who = stopsEveryone(status) ? "All new calls" : `Calls from ${trips.length > 1 ? "these callers" : trips[0].scope}`;
    const fate = status.on_trip === "local" ? "go to a local tier" : "are refused";
    const lines = trips.toReversed().map((trip) =>
      html("p", {}, sentence(trip.reason), " ", html("span", { class: "time quiet" }, moment(trip.at, now)), " ",
        trips.length > 1 && html("button", { class: "small", "data-trip": trip.id, "aria-label": `Lift only this trip: ${trip.reason}` }, "Lift")),
    );
    return [...lines, html("p", { class: "quiet" }, `${who} ${fate} until a reset. A reset forgives no budget.`)];
  }
  if (changes.length) return changes;
  const spent = status.budgets.filter((budget) => budget.exhausted);
  if (!spent.length) return html("p", { class: "quiet" }, "Nothing is tripped, and calls go to the tier that they ask for.");
  return spent.map((budget) =>
    html("p", {}, `${usd(budget.spent_usd)} of the ${usd(budget.limit_usd)} ${budget.name} is spent. `,
      `Calls that don't fit go to a local tier if there is one, and are refused if not.`),
  );
}

function meters(status) {
  const budget = (key) => status.budgets.find((each) => each.key === key);
  const [month, run] = [budget("monthly_limit_usd"), budget("run_limit_usd")];
  return [
    meter("Today", status.spend_today, budget("daily_limit_usd")),
    run && meter("This run", run.spent_usd, run),
    meter("Last minute", status.spend_last_1min, { limit_usd: status.limit_per_minute }),
    meter("Last 5 minutes", status.spend_last_5min),
    meter("Last hour", status.spend_last_hour, { limit_usd: status.limit_per_hour }),
    month && meter("This month", status.spend_this_month, month),
    meter("In all", status.spend_total, budget("total_limit_usd")),
  ];
}

function meter(name, spent, { limit_usd: limit = null, held_usd: held = 0, exhausted = false } = {}) {
  const parts = [html("dt", {}, name), html("dd", { class: "figure" }, usd(spent))];
  if (limit === null) return html("div", {}, parts, html("dd", {}, html("div", { class: "bar none" }), "no limit"));
  const share = limit ? spent / limit : 1;
  const level = exhausted || share >= 1 ? "full" : share >= WARN_AT ? "near" : "fine";
  const percent = Math.floor(100 * share + 1e-6);
  const bar = html(
    "div",
    { class: "bar", role: "meter", "aria-label": name, "aria-valuenow": Math.min(percent, 100), "data-level": level },
    stretch("spent", share),
    held > 0 && stretch("held", Math.min(held / limit, 1 - share)),
  );
  return html("div", {}, parts, html("dd", {}, bar, `${percent}% of ${usd(limit)}`));
}

function pace(status) {
  const { pace_usd_per_hour: rate, budget_runs_out_at: runsOut, now } = status;
  if (status.budgets.some((budget) => budget.key === "daily_limit_usd" && budget.exhausted)) {
    return ["Today's budget reopens in ", html("b", {}, duration(status.day_ends_at - now)), "."];
  }
  if (stopsEveryone(status)) return "No paid call starts until a reset.";
  if (!rate) return "Nothing was spent lately, so there is no forecast.";
  const opening = ["At this pace, ", html("b", {}, `${usd(rate)} an hour`)];
  if (runsOut) return [...opening, ", today's budget runs out at about ", html("b", {}, clock(runsOut)), "."];
  const lasts = status.daily_limit_usd !== null && !status.budgets.some((budget) => budget.exhausted);
  return lasts ? [...opening, ", today's budget lasts the day."] : ["The pace is ", opening[1], "."];
}

function held({ held_usd: amount, calls_in_flight: flying, calls_waiting: waiting }) {
  return [
    html("span", { class: "swatch held" }),
    html("b", {}, usd(amount)),
    ` held for ${count(flying, "call")} in flight${waiting ? `, ${waiting} waiting` : ""}`,
  ];
}
