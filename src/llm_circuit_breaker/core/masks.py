"""What changes in a tool's result when nothing has: clocks, durations and passing ids.

Other numbers stay, since a falling count is progress. Every pattern is bounded, so no text can make it slow.
All but one open with a literal, which the regex engine finds ten times quicker than one of a set.
"""

import re

_REMINDER = re.compile(rb"<system-reminder>(?:[^<]++|<(?!/?system-reminder>))*+</system-reminder>")

# Colours, and the escapes of a result that is JSON: either would glue a letter to the number after it.
_DRESSING = (
    re.compile(rb"\x1b\[[\d;]{0,20}m"),
    re.compile(rb"\\(?:\\*+[nrt]|(?:u001b|x1b)\[[\d;]{0,20}m)"),
)
_CLOCKS_AND_DURATIONS = re.compile(
    rb"""[0-9](?:(?<![\w.][0-9])|(?<=\bt[0-9]))(?:
        \d{3}[-/]\d\d[-/]\d\d[t_ ]\d\d[:_-]\d\d(?:[:_-]\d\d(?:[.,_]\d{1,9})?)?      # 2027-01-02t13:10:17.5
      | \d{7}[t_-]?[0-2]\d[0-5]\d[0-5]\d(?!\d)                                      # 20270102t131017
      | \d?:[0-5]\d:[0-6]\d(?:[.,]\d{1,9})?                                         # 13:10:17
      | \d?:[0-5]\d(?=\ ?[ap]m\b|\])                                                # 1:10 pm; bare, it may be a line
      | (?<=1)(?<!id.1)(?<!id..1)(?<!id...1)[7-9]\d{8}(?:\d{3}){0,3}(?:\.\d{1,9})?\b  # Unix time
      | \d{0,9}+(?:[.,]\d{1,18}+)?+(?:e-\d{1,2})?\ ?(?:h\ ?\d{1,2})?(?:m\ ?\d{1,2}(?:\.\d{1,9})?)?
        (?:[mnu]s|\xc2\xb5s|\xce\xbcs|(?:milli|micro|nano)?sec(?:ond)?s?|s|min(?:ute)?s?)\b
        (?!\ (?:remaining|left|to\ go))                                             # 1m 3.5s, but no countdown
      # Process ids, as shells, syslog and sanitizers write them:
      | \d{1,7}+(?=\)?[\ -]{1,9}(?:segmentation\ fault|killed|aborted|terminated|panicked|no\ such\ process)\b)
      | (?<=\w\[\d)\d{2,6}+(?=\]:) | (?<=\[\d\]\ \d)\d{2,6}\b | (?<===\d)\d{1,6}+(?===)
    )""",
    re.VERBOSE,
)

_THEN = rb"""[\\"']{0,3} ?(?:[:=#]|is)? {0,9}[\\"'\[]{0,3}"""
_NUMBER = rb"\d[\d.:e+-]{0,32}"
_UNIT = rb"(?:[_ ]?(?:in_?)?(?:[mnu]s|sec|secs|seconds|millis)|_s)?"
_ID_OF = (b"chunk", b"request", b"trace", b"span", b"correlation", b"shell")
_LONG_ID = b"|".join(rb"(?<=%b.id)|(?<=%bid)" % (owner, owner) for owner in _ID_OF)
_PROCESS_ID = rb"""(?<=pid)(?<!rapid)(?<!lipid)(?<!oupid)|(?<=pgid)|(?<=process.id)|(?<=processid)|(?<=session.id)"""

_MASKS = (
    re.compile(rb"id(?:(?:%b)%b[\w-]{6,64}|(?:%b)s?%b\d{1,9}\b)" % (_LONG_ID, _THEN, _PROCESS_ID, _THEN)),
    _CLOCKS_AND_DURATIONS,  # after the ids, parts of which can look like these
    *(re.compile(label + _UNIT + _THEN + _NUMBER) for label in (b"duration", b"elapsed", b"latency", b"took")),
    re.compile(rb"time(?:stamp|[_ ]?taken)?" + _UNIT + _THEN + _NUMBER),
    *(re.compile(mark + rb"(?:[mnu]s|secs?|(?:milli)?seconds)" + _THEN + _NUMBER) for mark in (b"_", b'"')),
    re.compile(rb"real +\d+\.\d+(?:\s+(?:user|sys) +\d+\.\d+)*"),
    re.compile(rb"process(?<!to process) [#(]?\d{2,9}\b(?! [a-z]+s\b(?<!has|was))"),
    re.compile(rb"\(node:\d{1,9}\)"),
    re.compile(rb"0x(?<= at 0x)[0-9a-f]{6,16}"),
    re.compile(rb"/tmp/(?:tmp\.?\w{6,10}|pytest-of-\w{1,32}/pytest-\d{1,9})"),
)


def masked(text: str) -> bytes:
    content = without_reminders(text).lower()
    for dressing in _DRESSING:
        content = dressing.sub(b" ", content)
    for mask in _MASKS:
        content = mask.sub(b"~", content)
    return content


def without_reminders(text: str) -> bytes:
    return _REMINDER.sub(b"", text.encode("utf-8", "replace")).strip()
