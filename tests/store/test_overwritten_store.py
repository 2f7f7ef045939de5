import pytest


@pytest.mark.parametrize("content", [b"", b"junk" * 100, b"junk" * 100_000], ids=["emptied", "short", "long"])
@pytest.mark.parametrize("files", [".db-shm", ".db*"])
def test_a_running_proxy_outlives_its_store_being_overwritten(start_proxy, provider, ledger, files, content):
    proxy = start_proxy(limits={"total_limit_usd": 0.11}, process=True)
    assert proxy.ask().status_code == 200
    for path in ledger.parent.glob(ledger.name + files):
        path.write_bytes(content)
    assert [proxy.ask().status_code for _ in range(3)] == [200, 200, 402]
    assert proxy.status()["spend_total"] == pytest.approx(provider.bill)
