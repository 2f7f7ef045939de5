"""Asks about the weather with each official SDK. Each gives the text, the calls, and the tokens in and out."""

import json

import anthropic
import openai
from google import genai
from google.genai import types

from .agent_requests import CITY
from .proxy import MODEL
from .strict import history_faults

QUESTION = [{"role": "user", "content": "Weather?"}]


def messages(url, http_client, stream):
    client = anthropic.Anthropic(base_url=url, api_key="k", http_client=http_client, max_retries=0).messages
    asked = {
        "model": MODEL,
        "max_tokens": 99,
        "messages": QUESTION,
        "tools": [{"name": "weather", "input_schema": CITY}],
    }
    if stream:
        with client.stream(**asked) as events:
            reply = events.get_final_message()
    else:
        reply = anthropic.types.Message.model_validate(client.create(**asked).to_dict())
    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    assert reply.stop_reason == ("tool_use" if calls else "end_turn")
    text = "".join(block.text for block in reply.content if block.type == "text")
    return text, calls, reply.usage.input_tokens + reply.usage.cache_read_input_tokens, reply.usage.output_tokens


def chat(url, http_client, stream):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="k", http_client=http_client, max_retries=0).chat.completions
    tool = {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}
    asked = {"model": MODEL, "messages": QUESTION, "tools": [tool]}
    if stream:
        with client.stream(**asked, stream_options={"include_usage": True}) as events:
            reply = events.get_final_completion()
    else:
        reply = openai.types.chat.ChatCompletion.model_validate(client.create(**asked).to_dict())
    said = reply.choices[0].message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in said.tool_calls or []]
    assert reply.choices[0].finish_reason == ("tool_calls" if calls else "stop")
    assert history_faults("chat", {"messages": [said.to_dict()]}) == []
    return said.content or "", calls, reply.usage.prompt_tokens, reply.usage.completion_tokens


def responses(url, http_client, stream):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="k", http_client=http_client, max_retries=0).responses
    asked = {"model": MODEL, "input": QUESTION, "tools": [{"type": "function", "name": "weather", "parameters": CITY}]}
    if stream:
        with client.stream(**asked) as events:
            numbers = [event.sequence_number for event in events if event.type != "keepalive"]
            reply = events.get_final_response()
        assert numbers == list(range(len(numbers)))
    else:
        reply = openai.types.responses.Response.model_validate(client.create(**asked).to_dict())
    calls = [(item.name, json.loads(item.arguments)) for item in reply.output if item.type != "message"]
    assert reply.status == "completed"
    return reply.output_text, calls, reply.usage.input_tokens, reply.usage.output_tokens


def gemini(url, http_client, stream):
    client = genai.Client(api_key="k", http_options=types.HttpOptions(base_url=url, httpx_client=http_client))
    tool = types.Tool(function_declarations=[types.FunctionDeclaration(name="weather", parameters=CITY)])
    session = client.chats.create(model=MODEL, config=types.GenerateContentConfig(tools=[tool]))
    last = list(session.send_message_stream("Weather?"))[-1] if stream else session.send_message("Weather?")
    parts = [part for content in session.get_history(curated=True)[1:] for part in content.parts]
    calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
    replayed = [part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in parts]
    assert history_faults("gemini", {"contents": [{"parts": replayed}]}) == []
    assert last.candidates[0].finish_reason == "STOP"
    usage = last.usage_metadata
    return "".join(part.text or "" for part in parts), calls, usage.prompt_token_count, usage.candidates_token_count


SDKS = [messages, chat, responses, gemini]
SDK_ERRORS = (anthropic.APIError, openai.APIError, genai.errors.APIError)
