"""What changes in a tool's result when nothing has: clocks, durations and passing ids.

Other numbers stay, since a falling count is progress. Every pattern opens with a literal or a digit,
which the regex engine finds quickly, and is bounded, so no text can make it slow.
"""

import re

_REMINDER = re.compile(rb"<system-reminder>(?:[^<]++|<(?!/?system-reminder>))*+</system-reminder>")

_CLOCKS_AND_DURATIONS = re.compile(
    rb"""[0-9](?<![\w.][0-9])(?:
        \d{3}[-/]\d\d[-/]\d\d[t_ ]\d\d[:-]\d\d(?:[:-]\d\d(?:[.,]\d{1,9})?)?   # 2027-01-02t13:10:17.5
      | \d{7}[t_-]\d{6}                                                       # 20270102t131017
      | \d?:[0-5]\d:[0-6]\d(?:[.,]\d{1,9})?                                   # 13:10:17
      | (?<!:\d)\d?:[0-5]\d(?![\d:])(?:\.\d{1,9})?                            # 13:10, but not file:13:10
      | (?<=1)[7-9]\d{8}(?:\d{3}){0,3}(?:\.\d{1,9})?\b                        # Unix time
      | \d{0,9}+(?:[.,]\d{1,18}+)?+(?:e-\d{1,2})?\ ?(?:h\ ?\d{1,2})?(?:m\ ?\d{1,2}(?:\.\d{1,9})?)?
        (?:[mnu]s|\xc2\xb5s|(?:milli|micro|nano)?sec(?:ond)?s?|s|min(?:ute)?s?)\b   # 1m 3.5s
      | \d{1,7}+(?=\ {1,9}(?:segmentation\ fault|killed|aborted|terminated)\b)      # a shell names the process
    )""",
    re.VERBOSE,
)

_THEN = rb"""[\\"']{0,3} ?[:=#]? {0,4}[\\"'\[]{0,3}"""
_NUMBER = rb"\d[\d.:e+-]{0,32}"
_ID_OF = (b"chunk", b"process", b"request", b"trace", b"correlation", b"thread", b"shell")
_LABELS = b"|".join(rb"(?<=%b.id)|(?<=%bid)" % (owner, owner) for owner in _ID_OF)

_MASKS = (
    re.compile(
        rb"id(?:(?:%b)%b[\w-]{1,64}" % (_LABELS, _THEN)
        + rb"|(?:(?<![a-z]...)(?<=pid)|(?<=p[gp]id)|(?<=session.id))s?%b\d{1,9}\b)" % _THEN
    ),
    _CLOCKS_AND_DURATIONS,  # after the ids, parts of which can look like these
    re.compile(rb"time(?:stamp|[_ ]?(?:ms|sec|seconds|taken|elapsed)|_s)?" + _THEN + _NUMBER),
    re.compile(rb"duration(?:_?[a-z]{1,7})?" + _THEN + _NUMBER),
    re.compile(rb"elapsed(?:_?[a-z]{1,7})?" + _THEN + _NUMBER),
    re.compile(rb"took(?:_?ms)?[\\\"]{1,2}: ?" + _NUMBER),
    re.compile(rb"latency(?:_?ms)?" + _THEN + _NUMBER),
    re.compile(rb"process [#(]?\d{2,9}\b(?! [a-z]+s\b(?<!has|was))"),
    re.compile(rb"\(node:\d{1,9}\)"),
    re.compile(rb"0x(?<= at 0x)[0-9a-f]{6,16}"),
    re.compile(rb"/tmp/(?:tmp\w{6,10}|pytest-of-\w{1,32}/pytest-\d{1,9})"),
)


def masked(text: str) -> bytes:
    content = without_reminders(text).lower()
    for mask in _MASKS:
        content = mask.sub(b"~", content)
    return content


def without_reminders(text: str) -> bytes:
    return _REMINDER.sub(b"", text.encode("utf-8", "replace")).strip()
