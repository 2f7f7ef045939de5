"""Ledgers written by hand."""

import json


def append_lines(path, *lines):
    """Each line is (ts, tier, cost_usd), with a dict of other fields after them if it has any."""
    with path.open("a") as file:
        for ts, tier, cost, *fields in lines:
            file.write(json.dumps({"ts": ts, "tier": tier, "cost_usd": cost, **(fields[0] if fields else {})}) + "\n")
