import pytest

from llm_circuit_breaker.core.errors import ConfigError
from llm_circuit_breaker.engine.state import open_store
from llm_circuit_breaker.store.ledger import Ledger


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://:hunter2@localhost", "redis://localhost"),
        ("REDIS://me:hunter2@p@localhost:7000/3 ", "redis://localhost:7000/3"),
        ("valkeys://localhost?password=hunter2&budget=team-a", "valkeys://localhost?budget=team-a"),
        ("redis://[::1]:7000/", "redis://[::1]:7000/"),
        ("unix://:hunter2@/run/redis.sock?db=2", "unix:///run/redis.sock?db=2"),
    ],
)
def test_an_address_is_shown_without_its_password(ledger, url, shown):
    assert open_store(url, Ledger(ledger)).description == shown


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "must start with"),
        ("hunter2@localhost:6379", "must start with"),
        ("postgres://me:hunter2@localhost", "must start with"),
        ("redis://", "must look like"),
        ("redis://:hunter2@localhost:port", "must look like"),
        ("redis://:hunter2@localhost:70000", "must look like"),
        ("redis://:hunter2@localhost/zero", "must look like"),
        ("redis://:hunter2/x@localhost", "%2F"),
        ("redis://me:12/hunter2@localhost", "%2F"),
        ("redis://me:12?hunter2@localhost", "%3F"),
        ("redis://me:12#hunter2@localhost", "%23"),
        ("redis://:[hunter2@localhost", "must look like"),
        ("redis://:hunter2@localhost?budgte=a", "unknown option"),
        ("redis://:hunter2@localhost?ssl_ca_certs=ca.pem", "unknown option"),
        ("redis://:hunter2@localhost?budget=a}b", "`budget` must be"),
        ("redis://:hunter2@localhost?socket_timeout=soon", "socket_timeout"),
    ],
)
def test_a_bad_address_names_the_cause_and_not_the_password(ledger, url, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        open_store(url, Ledger(ledger))
    assert "store_url" in str(error.value)
    assert "hunter2" not in str(error.value)
