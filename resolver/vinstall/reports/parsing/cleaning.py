"""Take off what terminals, loggers, Markdown and HTML put around a report.

Only line numbers are found by a line end, because pastes lose those.
"""

from __future__ import annotations

import html
import re

_PLAIN = str.maketrans(
    {
        **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\x00\x07\x08"),
        **dict.fromkeys("\u2018\u2019", "'"),
        **dict.fromkeys("\u201c\u201d", '"'),
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
        **dict.fromkeys("\u2502\u2503\u2551", "|"),
        "\uff1a": ":",
    }
)
# A colour code, also where its escape character was spelled out or lost.
_COLOUR = re.compile(
    r"(?:\x1b|\\x1b|\\033|\\e|\^\[|#033|[\u241b\ufffd\u2190])\[[0-9;?]{0,30}[A-Za-z]"
    r"|\x1b\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)|\x1b\(B|\[\d\d?(?:;\d{1,3}){0,6}m"
)
# Logs that went through `repr` or JSON.
_JSON_RECORD = re.compile(r'\{"(?:log|message|msg)": ?"|", ?"stream": ?"std(?:out|err)"[^{}]{0,80}\}')
_ESCAPED_BREAK = re.compile(r"(?:\\r)?\\n(?:['\"](?!\S))?|(?<!\S)b['\"]")
# In `site-packages\torch\nn`, the backslashes escape nothing.
_WINDOWS_PATH = re.compile(
    r"""(?:(?<![^\s"'(=])(?:\\{2,4}\?\\{1,2})?[A-Za-z]:|-packages|(?<=File ")\w{1,40})(\\{1,2})"""
    r"""(?:[^\s"']| (?=[\w ()]{1,30}\\[A-Za-mo-z])){1,500}"""
)
_ESCAPED_CHARACTER = re.compile(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})")
_MARKDOWN_ESCAPE = re.compile(r"\\([-_*\[\]()+.#|<>'\"`=$~!])")
_TAG = re.compile(r"</?(?:details|summary|pre|code|br|p|div|li|ul|blockquote|tr|table)\b[^<>]{0,200}>", re.I)
_INLINE_TAG = re.compile(r"</?(?:b|i|em|strong|span|a|td|th)(?: [^<>]{0,300})?>", re.I)
_LINK = re.compile(r"\[([^\[\]\n]{1,400})\]\((?:https?|file):[^()\s]{1,2000}\)")
_FENCE = re.compile(r"(?:```+|~~~+)(?:text|txt|python|py|bash|sh|shell|console|log|plaintext|none)?(?!\S)")

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d| UTC)?"
_LEVEL = r"(?:DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL)"
_PREFIX = re.compile(
    r"(?<!\S)(?:"
    + "|".join(
        (
            rf"{_LEVEL} \d\d-\d\d {_CLOCK}(?: \[?[\w./]{{1,80}}:\d+\])?",  # vLLM
            rf"[A-Z][a-z]{{2}} [ \d]\d {_CLOCK} \S{{1,64}} [\w.@-]{{1,64}}(?:\[\d+\])?:",  # journald
            rf"\[(?:\d{{4}}[-/]\d\d[-/]\d\d[ T])?{_CLOCK}[^\[\]\n]{{0,40}}\]",
            rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[ T])?{_CLOCK}(?: std(?:out|err) [FP](?!\S))?",
            r"\([\w:.<>-]{1,80}(?: [\w=]{1,20})? pid=\d+[^()\n]{0,60}\)",  # vLLM's and Ray's workers
            r"\[(?:rank|default)\d+\]:|\[pod/[^\[\]\s]{1,200}\]",
            rf"\| ?{_LEVEL} *\|(?: ?std(?:out|err) ?\|)?|\[{_LEVEL}\]",
            r"[a-z][\w.-]{0,60}[-_]\d{1,2} +\|(?= )",  # docker compose
            r"#\d{1,3} \d{1,5}\.\d{1,3}(?= )",  # BuildKit
            r"E(?= {3})",  # pytest
            r">+(?!\S)",
        )
    )
    + ")"
)
# Where a line end was dropped outright, these still show a boundary.
_GLUED = re.compile(
    r"(?<=-{4})(?=[A-Za-z])|(?<=pip list)(?=[A-Z])|(?<=pip freeze)(?=[A-Za-z])|(?<=Version)(?=-{4})"
    r"|(?<=abiTRUE)(?=[a-z])|(?<=abiFALSE)(?=[a-z])"
    r"|(?<=\w)(?=\$ |Traceback \(most|(?:Import|Runtime|Attribute|Type|Value|OS)Error: )"
)
_LINE_NUMBER = re.compile(r"^ {0,8}\d{1,7}\t", re.MULTILINE)
_RULING = re.compile(r"[|`\u2500-\u257f]+|\*\*")


def clean(text: str) -> str:
    """The report's words, with one space or one line end between them."""
    text = _WINDOWS_PATH.sub(lambda match: match[0].replace(match[1], "/"), text)
    text = _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)
    text = _LINE_NUMBER.sub("", _COLOUR.sub("", text)).translate(_PLAIN)
    text = _ESCAPED_BREAK.sub("\n", _JSON_RECORD.sub("\n", text)).replace("\\t", " ")
    text = html.unescape(_INLINE_TAG.sub(" ", _TAG.sub("\n", text))).replace("\xa0", " ")
    text = _FENCE.sub("\n", _MARKDOWN_ESCAPE.sub(r"\1", _LINK.sub(r"\1", text)))
    text = _RULING.sub(lambda match: " " if match[0].strip("`*") else "", _PREFIX.sub("\n", text))
    lines = _GLUED.sub("\n", text).splitlines()
    return "\n".join(filter(None, (" ".join(line.split()) for line in lines)))
