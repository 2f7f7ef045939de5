import pytest

from llm_circuit_breaker.wire.local_servers import from_model_list


@pytest.mark.parametrize(
    ("name", "owner", "is_ollama"),
    [
        ("smol:latest", "library", True),
        ("me/smol:latest", "me", True),
        ("hf.co/org/m:Q4", "org", True),
        ("org/m", "org", False),
        ("m:1", "", False),
    ],
)
def test_ollama_is_recognised_under_another_name(name, owner, is_ollama):
    traits = from_model_list({"data": [{"id": name, "owned_by": owner}]}, name)
    assert (traits is not None and traits.server == "ollama") is is_ollama
