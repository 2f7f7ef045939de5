"""The docs' examples run, their links lead somewhere, and their references match the code."""

import re
import shlex
from pathlib import Path

import msgspec
import pytest
import yaml
from msgspec import inspect

from llm_circuit_breaker import library
from llm_circuit_breaker.cli.main import build_parsers
from llm_circuit_breaker.engine.config import Config
from llm_circuit_breaker.engine.config_file import load_config
from llm_circuit_breaker.library.httpx_io import HttpxIo
from scripts import write_command_reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pages_with("python")
def test_python_examples_run(page, provider, start_proxy, monkeypatch):
    """A page's examples run in order, as one program. Whatever address they call, the mock answers."""
    build = HttpxIo._request

    def to_the_mock(io, outbound):
        outbound.url = re.sub(r"^\w+://[^/]+", provider.url, outbound.url)
        return build(io, outbound)

    monkeypatch.setattr(HttpxIo, "_request", to_the_mock)
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, "made-up")
    proxy, scope = start_proxy(), {}
    for example in blocks(page, "python"):
        if "langgraph" in example or "langchain" in example:
            compile(example, page.name, "exec")  # not a dependency of this project
        else:
            exec(re.sub(r"http://(?:127\.0\.0\.1|localhost):8530", proxy.url, example), scope)
    for value in scope.values():
        if isinstance(value, library.LLMCircuitBreaker):
            assert value.status()["held_usd"] == 0
            value.close()


@pages_with("yaml")
def test_config_examples_load(page, tmp_path):
    for example in blocks(page, "yaml"):
        if not {"services", "scrape_configs"} & yaml.safe_load(example).keys():
            (tmp_path / "example.yaml").write_text(example, encoding="utf-8")
            assert load_config(tmp_path / "example.yaml") != Config()


@pages_with("sh")
def test_command_examples_use_real_commands_and_options(page):
    commands = build_parsers()[1]
    for line in re.findall(r"(?:^| )llm-cb ([a-z].*)", "".join(blocks(page, "sh")), re.MULTILINE):
        name, *words = shlex.split(line.partition(" -- ")[0].removesuffix("\\"), comments=True)
        options = {option for argument in commands[name]._actions for option in argument.option_strings}
        assert {word for word in words if word.startswith("--")} <= options, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        destination = page.parent / target if target else page
        assert destination.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", destination.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in readme] == []


def test_the_command_reference_is_current():
    assert write_command_reference.PAGE.read_text(encoding="utf-8") == write_command_reference.reference()


def keys_and_defaults(struct, prefix=""):
    for field in struct.fields:
        kind, key = field.type, prefix + field.name
        if isinstance(inner := getattr(kind, "item_type", None), inspect.StructType):
            yield from keys_and_defaults(inner, f"{key}[].")
        elif isinstance(inner := getattr(kind, "value_type", None), inspect.StructType):
            yield from keys_and_defaults(inner, f"{key}.NAME.")
        elif isinstance(kind, inspect.StructType):
            yield from keys_and_defaults(kind, f"{key}.")
        else:
            yield key, "required" if field.required else msgspec.json.decode(msgspec.json.encode(field.default))


def test_the_config_reference_has_every_key_and_its_default():
    rows = re.findall(r"^\| `(\S+)` \| (?:`(.*?)` )?\|", (ROOT / "docs/config.md").read_text(), re.MULTILINE)
    documented = {key: yaml.safe_load(default or "required") for key, default in rows}
    assert documented == dict(keys_and_defaults(inspect.type_info(Config)))
