// The lists: warnings, how to connect, breakdowns, the latest calls and the tiers.

import { byId, html, show, stretch } from "./dom.js";
import { count, duration, moment, usd, whole } from "./format.js";

export function showDetails(data, period) {
  const { status } = data;
  const empty = !status.request_count && !data.latest.length;
  document.body.classList.toggle("empty", empty);
  byId("connect").hidden = !empty;
  if (empty) show("recipes", recipes(data));
  show("warnings", data.warnings.map((text) => html("li", {}, text)));
  show("breakdown-note", breakdownNote(data));
  show("breakdowns", Object.entries(data.breakdowns[period] ?? {}).map(breakdown));
  show("calls", data.latest.map((each) => call(each, status.now)));
  show("tiers", data.tiers.map((each) => tier(each, status.now)), !data.tiers.some((each) => each.fallback) && noFallback());
  show("files", html("p", {}, `Ledger ${status.ledger}`), html("p", {}, `Store ${status.store}`));
}

function recipes(data) {
  // Both ports are on one host, and the browser knows best what it is called from here.
  const base = `http://${location.hostname}:${new URL(data.proxy_url).port || 80}${data.needs_token ? "/token/TOKEN" : ""}`;
  return [
    ["Claude Code, Anthropic SDK", `export ANTHROPIC_BASE_URL=${base} ENABLE_TOOL_SEARCH=true`],
    ["OpenAI SDK, aider", `export OPENAI_BASE_URL=${base}/v1`],
    ["Codex", `codex -c 'openai_base_url="${base}/v1"'`],
    ["Or guard one command", "llm-cb run --budget 2 -- claude"],
  ].flatMap(([name, command]) => [html("dt", {}, name), html("dd", {}, html("code", {}, command))]);
}

function breakdownNote({ reading, shared_store: shared }) {
  if (reading !== null) return `reading the ledger, ${Math.floor(100 * reading)}%`;
  return shared && "on this machine";
}

function breakdown([by, rows]) {
  const total = rows.reduce((sum, row) => sum + row.usd, 0);
  const items = rows.map((row) =>
    html("li", {},
      html("span", { class: "name", title: row.name }, row.name),
      html("span", { class: "quiet" }, count(row.calls, "call")),
      html("b", {}, usd(row.usd)),
      html("div", { class: "bar thin" }, stretch("share", total && row.usd / total))),
  );
  return html("div", {}, html("h3", {}, `By ${by}`), items.length ? html("ul", {}, items) : html("p", { class: "quiet" }, "No calls"));
}

function call(each, now) {
  const tag = (text, title, kind = "") => html("span", { class: `tag ${kind}`, title }, text);
  const tokens = (number) => html("td", { class: "number wide quiet" }, number === null ? "–" : whole(number));
  return html("tr", {},
    html("td", { class: "time quiet" }, moment(each.at, now, "medium")),
    html("td", {}, each.tier,
      each.reason && tag("fallback", each.reason, "stood-in"),
      each.output_cap && tag("capped", `Output was capped at ${whole(each.output_cap)} tokens to fit the budget`),
      each.estimated && tag("estimate", "Its usage never arrived")),
    html("td", { class: "wide quiet" }, each.run),
    tokens(each.input_tokens),
    tokens(each.output_tokens),
    html("td", { class: "number" }, usd(each.usd)));
}

function tier(each, now) {
  const state = each.state === "ok" && each.answered_at === null ? "standby" : each.state;
  const detail = {
    ok: () => `Answered at ${moment(each.answered_at, now)}`,
    standby: () => "Standing by; not called lately",
    skipped: () => `Skipped${each.cause ? ` (${each.cause})` : ""}`,
    resting: () => `Was ${each.cause}; ${each.until > now ? `next try in ${duration(each.until - now)}` : "the next call tries it"}`,
  }[state]();
  return html("li", { "data-state": state },
    html("p", {}, each.name, each.fallback && html("span", { class: "tag" }, each.local ? "local fallback" : "paid fallback")),
    html("p", { class: "quiet" }, detail));
}

function noFallback() {
  return html("li", { "data-state": "standby" },
    html("p", {}, "No fallback tier"),
    html("p", { class: "quiet" }, "To keep working on a local model when a budget is spent, start with ", html("code", {}, "--local MODEL"), "."));
}
