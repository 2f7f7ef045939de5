// Keeps the page current, and sends what its buttons ask for.

import { showChart } from "./chart.js";
import { showDetails } from "./details.js";
import { byId, show } from "./dom.js";
import { clock } from "./format.js";
import { showState } from "./state.js";

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 10_000;
const TIMEOUT_MS = 8000;

const main = document.querySelector("main");
const chosen = (name) => document.querySelector(`input[name=${name}]:checked`).value;
let timer = null;
let asked = 0;
let lastHeard = null;

class NeedsToken extends Error {}

async function request(path, method = "GET") {
  // Not a cookie, which the browser would also send to every other port of this host.
  const token = sessionStorage.getItem("token");
  const headers = token ? { "x-llm-cb-token": token } : {};
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401) throw new NeedsToken();
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++asked;
  const data = await request(`api/dashboard?span=${chosen("span")}`).catch((error) => error);
  if (turn !== asked) return;
  if (data instanceof NeedsToken) return askForToken();
  timer = setTimeout(refresh, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  if (data instanceof Error) {
    document.title = "No answer · llm-cb";
    return showLink("lost", `No answer from llm-cb${lastHeard ? `. Figures are from ${clock(lastHeard)}` : ""}`);
  }
  lastHeard = data.status.now;
  showLink("live", "Live");
  byId("sign-in").hidden = true;
  main.hidden = false;
  showState(data.status);
  showDetails(data, chosen("period"));
  showChart(data.chart);
}

function showLink(state, text) {
  document.body.dataset.link = state;
  show("link", text);
}

function askForToken() {
  show("sign-in-error", sessionStorage.getItem("token") && "That token was not accepted.");
  sessionStorage.removeItem("token");
  showLink("locked", "Locked");
  main.hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function act(path) {
  const failure = await request(path, "POST").then(() => null, (error) => error);
  show("action-error", failure && `That was not confirmed: ${failure.message || "the token was refused"}`);
  await refresh();
  byId("headline").focus(); // the button that was pressed may be gone
}

byId("stop").addEventListener("click", () => act("api/stop"));
byId("reset").addEventListener("click", () => act("api/reset"));
byId("reasons").addEventListener("click", ({ target }) => target.dataset.trip && act(`api/reset?trip=${target.dataset.trip}`));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  event.target.reset();
  refresh();
});
main.addEventListener("change", refresh);
document.addEventListener("visibilitychange", () => main.hidden || refresh());
refresh();
