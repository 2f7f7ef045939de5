"""Requests on their way to Chat, and the repairs to what comes back."""

import base64
import json

import pytest

from llm_circuit_breaker.wire.translate import Untranslatable
from llm_circuit_breaker.wire.translate.assembler import BadReply
from llm_circuit_breaker.wire.translate.dialects import in_dialect
from llm_circuit_breaker.wire.translate.reply import ChatReply
from tests.support.agent_requests import CITY, IMAGE, REQUESTS, translate
from tests.support.chat_server import chat_stream, delta, tool_delta
from tests.support.proxy import request_for
from tests.support.replies import sse
from tests.support.strict import chat_faults

IMAGE_PART = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}


def simple(protocol, **fields):
    return translate(protocol, request_for(protocol, **fields)[1])


def assembled(*chunks, finish_reason="stop"):
    reader = ChatReply()
    streamed = "".join(map(reader.feed, chat_stream(*chunks, finish_reason=finish_reason).chunks))
    answer = reader.answer(1)
    assert answer.text.startswith(streamed)
    return answer


@pytest.mark.parametrize("protocol", REQUESTS)
def test_one_conversation_is_the_same_chat_from_every_protocol(protocol):
    translation = translate(protocol, REQUESTS[protocol])
    chat = translation.request
    system, question, calls, paris, rome, later = chat["messages"]

    assert chat_faults(chat) == []
    assert system == {"role": "system", "content": "Be brief.\n\nUse tools."}
    assert question == {"role": "user", "content": "Weather?"}
    assert calls["content"] == "Looking."
    assert [json.loads(call["function"]["arguments"])["city"] for call in calls["tool_calls"]] == ["Paris", "Rome"]
    assert [(each["tool_call_id"], each["content"]) for each in (paris, rome)] == [
        (calls["tool_calls"][0]["id"], "Rain"),
        (calls["tool_calls"][1]["id"], "Sun"),
    ]
    assert later["content"] == [IMAGE_PART, {"type": "text", "text": "<system>\nHurry.\n</system>"}]
    assert chat["tools"][0]["function"] == {"name": "weather", "description": "By city.", "parameters": CITY}
    assert chat["tool_choice"] == {"type": "function", "function": {"name": "weather"}}
    assert chat["response_format"]["json_schema"]["schema"] == CITY
    assert (chat["max_tokens"], chat["temperature"]) == (500, 0.5)
    assert "secret" not in json.dumps(chat)
    assert len(translation.left_out) == 1 and "search" in translation.left_out[0]


@pytest.mark.parametrize(
    ("protocol", "fields", "reason"),
    [
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ("messages", {"tools": [{"name": "f"}, {"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        ("messages", {"thread": {"previous_message_id": "msg_1"}}, "keeps its history"),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "hologram"}]}]}, "hologram"),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "my private words"}]}]}, "`unknown`"),
        ("responses", {"previous_response_id": "resp_1"}, "keeps its history"),
        ("responses", {"input": [{"type": "compaction", "encrypted_content": "x"}]}, "compaction"),
        ("responses", {"input": [{"id": "msg_1"}]}, "item_reference"),
        (
            "responses",
            {"tools": [{"type": "function", "name": "f"}], "tool_choice": {"type": "web_search"}},
            "must use",
        ),
        ("gemini", {"cachedContent": "cachedContents/1"}, "keeps its history"),
        ("gemini", {"contents": [{"parts": [{"fileData": {"fileUri": "files/1"}}]}]}, "file"),
        ("gemini", {"generationConfig": {"responseModalities": ["IMAGE"]}}, "images or speech"),
        ("chat", {"n": 3}, "several answers"),
        ("chat", {"web_search_options": {}}, "web_search_options"),
        ("chat", {"messages": ["Hi"]}, "not a list of objects"),
    ],
)
def test_what_chat_lacks_is_named(protocol, fields, reason):
    with pytest.raises(Untranslatable, match=reason):
        simple(protocol, **fields)


def test_an_unknown_field_is_reported_and_not_sent():
    translation = simple("chat", logit_bias={"1": 5}, store=True)
    assert (translation.left_out, set(translation.request)) == (["logit_bias"], {"messages", "max_tokens", "stream"})


def test_tool_search_in_messages():
    history = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "ToolSearch", "input": {}}]},
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "a",
                    "content": [{"type": "tool_reference", "tool_name": "Late"}],
                }
            ],
        },
    ]
    chat = simple("messages", messages=history, tools=[{"name": "ToolSearch"}, {"name": "Late", "defer_loading": True}])
    assert [tool["function"]["name"] for tool in chat.request["tools"]] == ["ToolSearch", "Late"]
    assert chat.request["messages"][-1]["content"] == "The tool Late can now be called."


def test_a_trimmed_history_is_mended():
    items = [
        {"type": "function_call_output", "call_id": "gone", "output": "Old news"},
        {"type": "function_call", "call_id": "a.b:0", "name": "f", "arguments": '{"half'},
        {"role": "user", "content": "Stop."},
    ]
    chat = simple("responses", input=items).request
    assert chat_faults(chat) == []
    assert [message["role"] for message in chat["messages"]] == ["user", "assistant", "tool", "user"]
    assert "Old news" in chat["messages"][0]["content"]


def test_namespaces_custom_tools_and_tool_search_make_the_round_trip():
    def namespace(name, *tools):
        return {"type": "namespace", "name": name, "description": f"About {name}.", "tools": list(tools)}

    run = {"type": "custom", "name": "exec", "format": {"type": "grammar", "definition": "start: CODE"}}
    find = {"type": "function", "name": "find"}
    tools = [namespace("functions", run, find), namespace("docs", find), {"type": "tool_search", "execution": "client"}]
    items = [{"type": "additional_tools", "role": "developer", "tools": tools}, {"role": "user", "content": "Go"}]
    translation = simple("responses", input=items)
    names = [tool["function"]["name"] for tool in translation.request["tools"]]
    assert names == ["exec", "find", "docs__find", "tool_search"]
    assert "start: CODE" in translation.request["tools"][0]["function"]["description"]

    answer = assembled(*(tool_delta(name, {"input": "1 + 1"}, index) for index, name in enumerate(names)))
    output = translation.reply(answer)["output"]

    assert [(item["type"], item["id"].split("_")[0], item.get("namespace"), item.get("name")) for item in output] == [
        ("custom_tool_call", "ctc", "functions", "exec"),
        ("function_call", "fc", "functions", "find"),
        ("function_call", "fc", "docs", "find"),
        ("tool_search_call", "tsc", None, None),
    ]
    assert output[0]["input"] == "1 + 1"
    replayed = simple("responses", input=items + output).request["messages"][1]["tool_calls"]
    assert [call["function"]["name"] for call in replayed] == names


def test_a_name_that_chat_refuses_comes_back_as_it_was():
    name = "mcp.server:" + "x" * 80
    translation = simple("gemini", tools=[{"functionDeclarations": [{"name": name}]}])
    assert chat_faults(translation.request) == []
    answer = assembled(tool_delta(translation.request["tools"][0]["function"]["name"], "{}"))
    assert translation.reply(answer)["candidates"][0]["content"]["parts"][0]["functionCall"]["name"] == name


def test_geminis_own_forms():
    schema = {"type": "OBJECT", "properties": {"min_items": {"type": "ARRAY", "min_items": "1", "nullable": True}}}
    blobs = [("text/plain", base64.urlsafe_b64encode(b"Notes???").decode()), ("image/png", "_9j-")]
    parts = [{"inline_data": {"mime_type": kind, "data": data}} for kind, data in blobs]
    chat = simple(
        "gemini", contents={"parts": parts}, tools={"function_declarations": [{"name": "f", "parameters": schema}]}
    )
    assert chat.request["tools"][0]["function"]["parameters"] == {
        "type": "object",
        "properties": {"min_items": {"type": ["array", "null"], "minItems": 1}},
    }
    text, image = chat.request["messages"][0]["content"]
    assert (text["text"], image["image_url"]["url"]) == ("Notes???", "data:image/png;base64,/9j+")


def test_dialects():
    def sent_to(provider, cap_field="max_tokens"):
        return in_dialect(translate("chat", REQUESTS["chat"]).request, provider, cap_field, local=False)

    assert sent_to("openai", "max_completion_tokens")["max_completion_tokens"] == 500
    assert sent_to("gemini")["messages"][2]["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
    mistral, deepseek = sent_to("mistral"), sent_to("deepseek")
    assert chat_faults(mistral) == []
    assert [message["role"] for message in mistral["messages"][-3:]] == ["tool", "assistant", "user"]
    assert len(mistral["messages"][3]["tool_call_id"]) == 9
    assert (deepseek["response_format"], deepseek["messages"][2]["reasoning_content"]) == ({"type": "json_object"}, "")
    assert '"required":["city"]' in deepseek["messages"][0]["content"]


def test_a_pdf_goes_only_to_a_tier_that_reads_it():
    source = {"type": "base64", "media_type": "application/pdf", "data": "JVBE"}
    chat = simple("messages", messages=[{"role": "user", "content": [{"type": "document", "source": source}]}]).request
    assert in_dialect(chat, "openai", "max_tokens", local=False)["messages"][0]["content"][0]["type"] == "file"
    with pytest.raises(Untranslatable, match="can't read"):
        in_dialect(chat, "anthropic", "max_tokens", local=False)


@pytest.mark.parametrize(
    ("chunks", "calls"),
    [
        ([tool_delta("f", {"a": 1}), tool_delta("f", {"a": 2})], [("f", {"a": 1}), ("f", {"a": 2})]),
        ([tool_delta("f", "", call_id="x"), tool_delta("f", "", call_id="y")], [("f", {}), ("f", {})]),
        ([tool_delta("f", "{}", call_id="x"), tool_delta("f", "{}", call_id="x")], [("f", {}), ("f", {})]),
        (
            [tool_delta("f", '{"a":', call_id="x"), tool_delta("f", '{"b": 1}', call_id="x"), tool_delta("f", "}")],
            [("f", {"a": {"b": 1}})],
        ),
        (
            [tool_delta("f", '{"a"'), tool_delta("g", '{"b"', 1), tool_delta(None, ":1}"), tool_delta("", ":2}", 1)],
            [("f", {"a": 1}), ("g", {"b": 2})],
        ),
        ([tool_delta("f", '{"a"', None), tool_delta(None, ":1}", None)], [("f", {"a": 1})]),
        ([tool_delta("f", json.dumps('{"a": 1}'))], [("f", {"a": 1})]),
        ([tool_delta("f", '{"a": "x\ny"}')], [("f", {"a": "x\ny"})]),
        ([tool_delta("f", "{a: 1")], [("f", {"malformed_arguments": "{a: 1"})]),
    ],
)
def test_tool_calls_are_repaired(chunks, calls):
    answer = assembled(delta(content="\n"), *chunks)
    assert [(call.name, call.arguments) for call in answer.calls] == calls
    assert [json.loads(call.text) for call in answer.calls] == [arguments for _, arguments in calls]
    assert (answer.stop, answer.text) == ("tool_calls", "")


def test_a_call_that_the_cap_cut_is_not_handed_on():
    answer = assembled(tool_delta("f", "{}"), tool_delta("g", '{"path": "/', 1), finish_reason="length")
    assert ([call.name for call in answer.calls], answer.stop) == (["f"], "length")


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("\n<think>a < b</think>\n\nYes <think>", "Yes <think>"),
        ("  indented", "  indented"),
        ("<thing>", "<thing>"),
        ("<th", "<th"),
        ("<think>never closed", "<think>never closed"),
        (" \n", ""),
    ],
)
@pytest.mark.parametrize("size", [1, 3, 100])
def test_leading_thoughts_are_dropped_however_they_are_cut(written, text, size):
    assert assembled(*(delta(content=written[n : n + size]) for n in range(0, len(written), size))).text == text


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Bad gateway</html>",
        b"{}",
        b"data: [DONE]\n\n",
        sse(delta(content="Half")),
        sse(delta(content="Half")) + b"data: {oops\n\n" + sse(delta("stop")),
        sse(delta("error", content="Half")),
        sse(tool_delta(None, "{}")) + sse(delta("stop")),
    ],
)
def test_what_is_no_whole_answer_is_an_error(body):
    reader = ChatReply()
    with pytest.raises(BadReply):
        reader.feed(body), reader.feed(b""), reader.answer(1)
