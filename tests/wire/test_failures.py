"""Telling an outage from a bad request, and "no money" from "slow down", in each provider's words."""

import json

import pytest

from llm_circuit_breaker.wire.failures import Cause, error_in_reply


def read(status, error, headers=None):
    return error_in_reply(status, headers or {}, json.dumps({"error": error}).encode(), 784_111_717)


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (400, {"message": "Your credit balance is too low to access the API."}, Cause.OUT_OF_QUOTA),
        (400, {"message": "You have reached your specified API usage limits."}, Cause.OUT_OF_QUOTA),
        (400, {"code": "billing_hard_limit_reached"}, Cause.OUT_OF_QUOTA),
        (400, {"message": 'Invalid value: {"code": "insufficient_quota"}'}, Cause.REJECTED),
        (401, {"message": "Bad key"}, Cause.REJECTED),
        (402, {"message": "Insufficient Balance"}, Cause.OUT_OF_QUOTA),
        (402, {"metadata": {"reason": "in_flight_budget_exhausted"}}, Cause.RATE_LIMITED),
        (403, {"message": "Key limit exceeded"}, Cause.OUT_OF_QUOTA),
        (403, {"message": "Your input was flagged"}, Cause.REJECTED),
        (429, {"type": "insufficient_quota"}, Cause.OUT_OF_QUOTA),
        (429, {"code": "project_spend_limit_exceeded"}, Cause.OUT_OF_QUOTA),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, Cause.OUT_OF_QUOTA),
        (429, {"details": [{"quotaId": "RequestsPerDayPerProject"}]}, Cause.OUT_OF_QUOTA),
        (
            429,
            {"message": "You exceeded your current quota", "details": [{"quotaId": "PerMinute"}]},
            Cause.RATE_LIMITED,
        ),
        (429, {"code": "slow_down"}, Cause.RATE_LIMITED),
        (500, "boom", Cause.DOWN),
        (529, {"type": "overloaded_error"}, Cause.OVERLOADED),
    ],
)
def test_causes(status, error, cause):
    assert read(status, error).cause is cause


@pytest.mark.parametrize(
    ("error", "sizes"),
    [
        ({"type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 4096}, (9000, 4096)),
        ("maximum context length is 4096 tokens. However, your request has 9000 input tokens", (9000, 4096)),
        ("maximum context length is 4096 tokens. You requested 9100 tokens (9000 in the messages)", (9000, 4096)),
        ("The decoder prompt (length 9000) is longer than the maximum model length of 4096.", (9000, 4096)),
        ("Trying to keep the first 9000 tokens. It is loaded with context length of only 4096 tokens", (9000, 4096)),
        ("Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)", (9000, 4096)),
        ("prompt is too long: 9000 tokens > 4096 maximum", (9000, 4096)),
        ("the input length exceeds the context length", (None, None)),
    ],
)
def test_overflow_figures(error, sizes):
    found = read(400, error)
    assert (found.cause, found.tokens, found.limit) == (Cause.TOO_LONG, *sizes)


@pytest.mark.parametrize(
    ("headers", "error", "seconds"),
    [
        ({"retry-after": "7"}, {}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, {}, 1.5),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, {}, 60),
        ({}, {"details": [{"retryDelay": "12s"}]}, 12),
        ({"retry-after": "soon"}, {}, None),
    ],
)
def test_retry_after(headers, error, seconds):
    assert read(429, error, headers).retry_after == seconds
