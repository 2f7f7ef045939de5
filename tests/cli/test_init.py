"""`llm-cb init`."""

import re

import msgspec

from llm_circuit_breaker.cli.init import TEMPLATE
from llm_circuit_breaker.engine.config import Config, default_config_path
from llm_circuit_breaker.engine.config_file import load_config
from tests.support.proxy import run_cli


def test_the_file_loads_to_exactly_the_defaults():
    result = run_cli("init")

    assert result.returncode == 0 and str(default_config_path()) in result.stdout
    assert load_config(default_config_path()) == Config()


def test_every_key_is_in_it():
    sections = msgspec.json.schema(Config)["$defs"].values()
    keys = {key for section in sections for key in section["properties"]}

    assert {"daily_limit_usd", "max_context"} < keys
    assert keys - set(re.findall(r"(\w+):", TEMPLATE.read_text())) == set()


def test_its_examples_load_once_uncommented(tmp_path):
    path = tmp_path / "all.yaml"
    path.write_text(re.sub(r"(?m)^( +)# (?=[- ]|[a-z-]+:)", r"\1", TEMPLATE.read_text()))

    config = load_config(path)

    assert (len(config.fallback), len(config.routing.providers), len(config.pricing_matrix.models)) == (3, 2, 1)


def test_it_never_overwrites(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("precious")

    result = run_cli("init", "--config", path)

    assert (result.returncode, path.read_text()) == (2, "precious")
    assert "already exists" in result.stderr
