"""The page, in Chromium."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from tests.support.ledgers import append_lines
from tests.support.provider import Raw
from tests.support.servers import program

pytestmark = pytest.mark.integration

OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
OFFLINE += ["--disable-component-update", "--disable-sync"]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, cleanup):
    """Opens a dashboard. The test fails if the page throws, breaks its policy or asks another address for anything."""
    faults = []

    def open_page(proxy, **options):
        page = cleanup.enter_context(browser.new_context(**options)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(proxy.admin_url) or faults.append(request.url))
        page.goto(proxy.admin_url)
        return page

    yield open_page
    assert not faults


def headline(page):
    return page.locator("#headline")


def test_from_empty_through_fallback_to_a_trip_and_back(visit, start_proxy, local, clock):
    proxy = start_proxy(local=local, clock=clock, limits={"daily_limit_usd": 0.1, "timezone": "UTC"})
    page = visit(proxy)
    expect(headline(page)).to_have_text("Running")
    expect(page.locator("#connect")).to_contain_text(f"OPENAI_BASE_URL={proxy.url}/v1")
    today = page.get_by_role("meter", name="Today")
    for calls, percent, level in ((1, "30", "fine"), (2, "90", "near"), (1, "90", "full")):
        for _ in range(calls):
            proxy.ask(prefix="/run/nightly")
        expect(today).to_have_attribute("aria-valuenow", percent)
        expect(today).to_have_attribute("data-level", level)
        if level == "fine":
            expect(page.locator("#pace")).to_contain_text("$1.80 an hour, today's budget runs out")
    expect(page.locator("#connect")).to_be_hidden()
    expect(headline(page)).to_have_text("On fallback")
    expect(page.locator("#reasons")).to_contain_text("ollama:small is answering in place of openai:test-model (budget")
    expect(page.locator("#breakdowns")).to_contain_text("nightly4 calls$0.09")
    expect(page.locator("#calls tr")).to_have_count(4)

    page.get_by_role("button", name="Stop").click()
    expect(headline(page)).to_have_text("Stopped")
    assert proxy.ask().status_code == 402
    page.get_by_role("button", name="Reset").click()
    expect(headline(page)).to_have_text("On fallback")
    expect(page.locator("#chart .trip")).to_have_count(1)
    assert proxy.ask().status_code == 200

    proxy.close()
    expect(page.locator("#link")).to_contain_text("No answer from llm-cb")


def test_held_money_is_shown_apart(visit, start_proxy, provider):
    done = threading.Event()
    provider.answer = lambda _: Raw([done])
    proxy = start_proxy(limits={"daily_limit_usd": 1})
    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.ask, cap=20_000, stream=True)
        try:
            page = visit(proxy)
            expect(page.locator("#held")).to_have_text("$0.30 held for 1 call in flight")
            expect(page.locator("#meters .figure").first).to_have_text("$0.00")
            expect(page.locator("#meters .held")).to_be_visible()
        finally:
            done.set()


def test_the_keyboard_does_everything(visit, start_proxy, clock):
    proxy = start_proxy(clock=clock, limits={"max_spend_per_minute_usd": 0.01})
    proxy.ask()
    page = visit(proxy)
    expect(headline(page)).to_have_text("Tripped")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(headline(page)).to_have_text("Running")
    expect(headline(page)).to_be_focused()
    for key in ("Tab", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#readout")).to_contain_text("$0.03 in the last 24 hours")
    for key in ("Tab", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#readout")).to_have_text(re.compile(r"\$0\.03\. Tripped: \$0\.03 was spent"))


def test_one_trip_can_be_lifted_alone(visit, start_proxy):
    proxy = start_proxy(limits={"max_consecutive_identical_prompts": 1})
    for run in "aabb":
        proxy.ask(prefix=f"/run/{run}")
    page = visit(proxy)
    page.get_by_role("button", name="Lift only this trip: run a").click()
    expect(page.locator("#reasons")).not_to_contain_text("run a")
    assert [trip["scope"] for trip in proxy.status()["trips"]] == ["run b"]


def test_names_stay_text_and_fit_a_phone(visit, start_proxy, ledger, clock):
    append_lines(ledger, (clock.now, "w" * 500, 123_456.78, {"run": "r" * 500}))
    proxy = start_proxy(clock=clock, limits={"max_consecutive_identical_prompts": 1})
    for _ in range(2):
        proxy.ask(model=MARKUP, headers={"x-llm-cb-run": MARKUP})
    page = visit(proxy, viewport={"width": 340, "height": 700})
    for section in ("reasons", "warnings", "breakdowns", "calls", "tiers"):
        expect(page.locator(f"#{section}")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 340


CONTRASTS = """() => {
  const canvas = document.createElement("canvas").getContext("2d");
  const luminance = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const linear = (byte) => ((byte / 255 + 0.055) / 1.055) ** 2.4;
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const ratios = [...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility() && node.textContent.trim())
    .map((node) => Math.abs(Math.log(luminance(getComputedStyle(node).color) / luminance(behind(node)))));
  return [Math.exp(Math.min(...ratios)), luminance(behind(document.body))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_legible_in_both_schemes(visit, start_proxy, local, scheme):
    proxy = start_proxy(local=local, limits={"daily_limit_usd": 0})
    page = visit(proxy, color_scheme=scheme)
    for state, step in (("Budget spent", proxy.status), ("On fallback", proxy.ask), ("Stopped", proxy.engine.stop)):
        step()
        expect(headline(page)).to_have_text(state)
        contrast, brightness = page.evaluate(CONTRASTS)
        assert contrast >= 4.5
        assert (brightness > 0.5) == (scheme == "light")


def test_the_page_asks_for_the_token(visit, start_proxy, monkeypatch):
    monkeypatch.setenv("CB_TOKEN", "correct-horse")
    page = visit(start_proxy(admin_token_env="CB_TOKEN"))
    page.locator("#token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That token was not accepted.")
    page.locator("#token").fill("correct-horse")
    page.keyboard.press("Enter")
    expect(page.locator("#connect")).to_contain_text("/token/TOKEN/v1")
    page.reload()
    page.get_by_role("button", name="Stop").click()
    expect(headline(page)).to_have_text("Stopped")


def test_a_page_of_another_origin_can_neither_reset_nor_spend_nor_frame(
    browser, cleanup, start_proxy, provider, new_provider
):
    proxy = start_proxy()
    site = new_provider()
    site.script_all = True
    site.answer = lambda _: web.Response(text=f'<iframe src="{proxy.admin_url}"></iframe>', content_type="text/html")
    page = cleanup.enter_context(browser.new_context()).new_page()
    page.goto(site.url)
    assert page.frames[1].locator("#headline").count() == 0
    post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"model\": \"m\"}'}).catch(() => null)"
    page.evaluate(post, f"{proxy.url}/v1/chat/completions")
    proxy.engine.stop()
    page.evaluate(post, f"{proxy.admin_url}/api/reset")
    assert proxy.status()["locked"]
    assert not provider.seen
