import pytest

from llm_circuit_breaker import ConfigError
from llm_circuit_breaker.engine.config import Config
from llm_circuit_breaker.server.access import Access
from tests.support.proxy import run_cli

TOKEN = "correct-horse"
GUARDED = [("GET", "/"), ("GET", "/api/status"), ("GET", "/api/dashboard"), ("GET", "/metrics")]
GUARDED += [("POST", "/api/reset"), ("POST", "/api/stop")]


def admin_statuses(proxy, headers):
    return {proxy.http.request(verb, proxy.admin_url + path, headers=headers).status_code for verb, path in GUARDED}


@pytest.fixture
def locked(start_proxy, monkeypatch):
    monkeypatch.setenv("CB_TOKEN", TOKEN)
    return start_proxy(admin_token_env="CB_TOKEN")


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:3000"},
        {"host": "elsewhere.example:8531"},
        {"host": "localhost.elsewhere.example", "origin": "http://localhost.elsewhere.example"},
        {"host": "127.0.0.1.elsewhere.example"},
        {"host": "[oops"},
    ],
)
def test_other_sites_reach_neither_port(start_proxy, provider, local, headers, trusted):
    proxy = start_proxy(local=local, trusted_network=trusted)
    assert proxy.ask(headers=headers).status_code == 403
    assert admin_statuses(proxy, headers) == {403}
    assert not provider.seen + local.seen
    assert not proxy.status()["locked"]


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
def test_other_sites_may_link_to_the_page_and_embed_nothing(start_proxy, provider, site):
    proxy, headers = start_proxy(), {"sec-fetch-site": site}
    assert proxy.http.get(proxy.admin_url, headers=headers).status_code == 200
    assert proxy.http.get(f"{proxy.admin_url}/api/status", headers=headers).status_code == 403
    assert proxy.http.get("/v1/models", headers=headers).status_code == 403
    assert not provider.seen


@pytest.mark.parametrize("host", ["localhost:1", "127.0.0.1", "[::1]:1", "app.localhost", "Breaker:8530"])
def test_own_names_and_own_pages_work(start_proxy, host):
    proxy = start_proxy(allowed_hosts=["breaker"])
    assert proxy.ask(headers={"host": host}).status_code == 200
    assert admin_statuses(proxy, {"host": host, "origin": f"http://{host}", "sec-fetch-site": "same-origin"}) == {200}


@pytest.mark.parametrize("given", [None, "wrong", TOKEN[:-1], TOKEN + "x", "é".encode(), b"\xff"])
def test_both_ports_need_the_token(locked, provider, given):
    headers = {} if given is None else {"x-llm-cb-token": given}
    refused = locked.ask(headers=headers)
    assert refused.status_code == 401
    assert TOKEN not in refused.text
    assert admin_statuses(locked, headers) == {401}
    assert not provider.seen


def test_the_token_works_in_each_form_and_goes_no_further(locked, provider):
    assert locked.ask(headers={"x-llm-cb-token": TOKEN, "host": "any.example"}).status_code == 200
    assert locked.ask(prefix=f"/token/{TOKEN}/run/nightly").status_code == 200
    assert locked.ask(prefix="/token/wrong").status_code == 401
    assert not any(TOKEN in f"{seen.path} {list(seen.headers.items())}" for seen in provider.seen)
    assert TOKEN not in locked.ledger.read_text()
    for headers in ({"x-llm-cb-token": TOKEN}, {"authorization": f"Bearer {TOKEN}"}):
        assert admin_statuses(locked, headers) == {200}
        assert admin_statuses(locked, {**headers, "origin": "https://elsewhere.example"}) == {403}
    assert admin_statuses(locked, {"authorization": "Bearer wrong"}) == {401}
    assert locked.http.get(f"{locked.admin_url}/healthz").json() == {"status": "ok"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "breaker.example"])
def test_beyond_loopback_needs_a_token_or_trust(host, monkeypatch):
    with pytest.raises(ConfigError, match=r"admin_token_env.*trusted_network"):
        Access(Config(), host)
    assert Access(Config(trusted_network=True), host).token is None
    monkeypatch.setenv("CB_TOKEN", TOKEN)
    assert Access(Config(admin_token_env="CB_TOKEN", trusted_network=True), host).token == TOKEN


def test_serve_refuses_to_listen_openly():
    done = run_cli("serve", "--host", "0.0.0.0", "--port", 0, "--admin-port", 0)
    assert done.returncode == 2
    assert "admin_token_env" in done.stderr


@pytest.mark.parametrize("value", ["", "  ", "pässword"])
def test_an_unusable_token_stops_the_start(monkeypatch, value):
    monkeypatch.setenv("CB_TOKEN", value)
    with pytest.raises(ConfigError, match="admin_token_env"):
        Access(Config(admin_token_env="CB_TOKEN"), "127.0.0.1")


def test_no_request_changes_a_limit_and_no_get_changes_anything(start_proxy):
    proxy = start_proxy(limits={"daily_limit_usd": 0.04})
    proxy.ask()
    config, wishes = proxy.engine.config, {"daily_limit_usd": 99, "on_trip": "local", "spend": True}
    assert proxy.http.get(f"{proxy.admin_url}/api/stop").status_code == 405
    assert proxy.http.get(f"{proxy.admin_url}/api/reset").status_code == 405
    for path in ("/api/reset", "/api/status", "/api/config"):
        proxy.http.post(proxy.admin_url + path, json=wishes, params=wishes)
    assert proxy.engine.config is config
    assert proxy.ask().status_code == 402
