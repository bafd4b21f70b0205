"""Splits text into JSON documents, resuming after a damaged one."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

_WHITESPACE = re.compile(r"\s*")
# The start of a document, up to its first key.
_OPENING = re.compile(r'[\[\s]*\{\s*"[^"\n]*"')
_OBJECT_LINE = re.compile(r"^\{.*\}\r?\n\{", re.MULTILINE)
_HEAD_LINE_COUNT = 4
_DECODER = json.JSONDecoder()


def iter_documents(text: str, on_damage: Callable[[str], None]) -> Iterator[Any]:
    """Yields each JSON object or array in `text`: one, JSON lines, or concatenated documents.

    `on_damage` is called with the cause for each document that is not valid JSON.
    """
    head = re.match(rf"(?:.*\n){{0,{_HEAD_LINE_COUNT}}}.?", text)
    if not (head and _OBJECT_LINE.search(text, 0, head.end())):
        yield from _iter_concatenated(text, on_damage)
        return
    for number, line in enumerate(text.split("\n"), start=1):
        yield from _iter_concatenated(line, on_damage, number)


def _iter_concatenated(
    text: str, on_damage: Callable[[str], None], first_line_number: int = 1
) -> Iterator[Any]:
    """Yields the documents in `text`, resuming where one opens as the first does."""
    offset = _skip_whitespace(text, 0)
    opening = _OPENING.match(text, offset)
    while offset < len(text):
        try:
            if text[offset] not in "{[":
                raise json.JSONDecodeError("Expecting an object or an array", text, offset)
            document, offset = _DECODER.raw_decode(text, offset)
        except ValueError as error:  # JSONDecodeError, or an integer with too many digits.
            cause = str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"{error.msg}: line {error.lineno + first_line_number - 1:,}"
            on_damage(f"The text is not valid JSON: {cause}.")
            if not opening or (offset := text.find(opening[0], offset + 1)) < 0:
                return
        else:
            offset = _skip_whitespace(text, offset)
            yield document


def _skip_whitespace(text: str, offset: int) -> int:
    return _WHITESPACE.match(text, offset).end()  # type: ignore[union-attr]
