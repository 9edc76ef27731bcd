"""Prepares the contents of messages for a template, and finds them in its output."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from keras_tok.chat.escaping import compile_sentinel_pattern, format_sentinel
from keras_tok.chat.jinja import Rendering
from keras_tok.chat.messages import REASONING_KEYS, Message
from keras_tok.chat.template import ChatTemplate, RoleFormat, wrap_text

TEXT_KEYS = ("content", *REASONING_KEYS)
_PLAIN_KEYS = frozenset(["role", "content", "weight"])
_OPEN, _CLOSE = 1, 2
_SENTINEL_PATTERN = compile_sentinel_pattern(_OPEN, _CLOSE)


class ContentSpan(NamedTuple):
    start: int
    end: int
    message_index: int


def adapt_content(content: Any, role_format: RoleFormat) -> Any | None:
    """Returns `content` in a form that the template renders, or None if there is no such form."""
    if isinstance(content, str):
        return content if role_format.renders_strings else wrap_text(content)
    if isinstance(content, list | tuple) and all(map(_is_part, content)):
        # Tables of data give each part the keys of all, and templates test for keys.
        parts = [{key: item for key, item in part.items() if item is not None} for part in content]
        if role_format.renders_parts and parts:
            return parts
        if not all(map(_is_text_part, parts)):
            return None
        return adapt_content("".join(part["text"] for part in parts), role_format)
    return content if role_format.renders_objects else None


def _is_part(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("type"), str)


def _is_text_part(item: Any) -> bool:
    return _is_part(item) and isinstance(item.get("text"), str)


def map_text(
    content: Any, function: Callable[[str], str], others: Callable[[Any], Any] = lambda data: data
) -> Any:
    """Applies `function` to a string or to the text of each part, and `others` to other data."""
    if isinstance(content, str):
        return function(content)
    if not isinstance(content, list):
        return others(content)
    return [
        others(part) | {"text": function(part["text"])} if _is_text_part(part) else others(part)
        for part in content
    ]


class _BracketedText(NamedTuple):
    message_index: int
    leading_whitespace: str
    trailing_whitespace: str


class ContentLocator:
    """Renders a conversation again, with a pair of sentinels around each text.

    Args:
        template: The template.
        mark_pattern: Matches the marks, such as `</think>`, at which a template may split a reply.
        control_pattern: Matches the control tokens.
    """

    def __init__(
        self, template: ChatTemplate, mark_pattern: str, control_pattern: re.Pattern[str]
    ) -> None:
        self._template, self._control_pattern = template, control_pattern
        self._mark_pattern = re.compile(f"({mark_pattern})")

    def find_contents(
        self, messages: Sequence[Message], variables: Mapping[str, Any], rendering: Rendering
    ) -> list[ContentSpan]:
        """Returns the spans in `rendering.text`, in order and without overlap."""
        if (unique_spans := self._find_unique_contents(messages, rendering)) is not None:
            return unique_spans
        texts: list[_BracketedText] = []
        bracketed_messages = [
            self._bracket_message(message, index, texts) for index, message in enumerate(messages)
        ]
        bracketed = self._template.try_render(bracketed_messages, variables)
        if bracketed is None:
            return []
        text, spans, previous_end = rendering.text, [], 0
        for start, end, text_index in self._align(rendering, bracketed):
            message_index, leading, trailing = texts[text_index]
            if leading and text.endswith(leading, previous_end, start):
                start -= len(leading)
            if trailing and text.startswith(trailing, end):
                end += len(trailing)
            start = max(start, previous_end)
            previous_end = max(start, end)
            spans.append(ContentSpan(start, previous_end, message_index))
        return spans

    def _find_unique_contents(
        self, messages: Sequence[Message], rendering: Rendering
    ) -> list[ContentSpan] | None:
        """The fast path, if each message is only a string that occurs exactly once in its turn."""
        text, spans, previous_end = rendering.text, [], 0
        for index, message in enumerate(messages):
            content, role_format = (
                message.get("content"),
                self._template.get_role_format(message["role"]),
            )
            if not (isinstance(content, str) and role_format) or message.keys() - _PLAIN_KEYS:
                return None
            content = content.strip() if role_format.trims else content
            turn_start, turn_end = rendering.turns.get(index, (0, 0))
            start = text.find(content, turn_start, turn_end)
            if (
                start < previous_end
                or not content
                or text.find(content, start + 1, turn_end) >= 0
                or self._mark_pattern.search(content)
            ):
                return None
            previous_end = start + len(content)
            spans.append(ContentSpan(start, previous_end, index))
        return spans

    def _bracket_message(
        self, message: Message, index: int, texts: list[_BracketedText]
    ) -> Message:
        role_format = self._template.get_role_format(message["role"])
        trims = bool(role_format and role_format.trims)

        def bracket(text: str) -> str:
            # The sentinels go inside the whitespace, so that trimming removes what it did.
            core = text.strip()
            # Templates test whether other messages are empty, and then omit text.
            if not core and message["role"] != "user":
                return text
            start = len(text) - len(text.lstrip())
            leading, trailing = text[:start], text[start + len(core) :]
            opening, closing = (format_sentinel(each, len(texts)) for each in (_OPEN, _CLOSE))
            texts.append(_BracketedText(index, *(("", "") if trims else (leading, trailing))))
            return f"{leading}{opening}{core}{closing}{trailing}"

        def bracket_between_marks(text: str) -> str:
            pieces = self._mark_pattern.split(text)
            pieces[::2] = map(bracket, pieces[::2])
            return "".join(pieces)

        is_reply = message["role"] in self._template.assistant_roles
        function = bracket_between_marks if is_reply else bracket
        return message | {
            key: map_text(message[key], function) for key in TEXT_KEYS if key in message
        }

    def _align(self, plain: Rendering, bracketed: Rendering) -> Iterator[tuple[int, int, int]]:
        """Yields the start and end in `plain` of each bracketed text, and its index.

        Sentinels can change what a template does. Each turn is then aligned by its common prefix
        and suffix, so the work stays linear.
        """
        text, spans = _remove_sentinels(bracketed.text)
        if text == plain.text:
            yield from spans
            return
        has_same_turns = len(plain.boundaries) == len(bracketed.boundaries)
        plain_segments, bracketed_segments = (
            itertools.pairwise([0, *(each.boundaries if has_same_turns else ()), len(each.text)])
            for each in (plain, bracketed)
        )
        for (offset, limit), bounds in zip(plain_segments, bracketed_segments, strict=True):
            expected = plain.text[offset:limit]
            actual, spans = _remove_sentinels(bracketed.text[slice(*bounds)])
            prefix_length = count_common_prefix(expected, actual)
            suffix_length = count_common_prefix(
                expected[prefix_length:][::-1], actual[prefix_length:][::-1]
            )
            shift, suffix_start = len(expected) - len(actual), len(actual) - suffix_length
            for start, end, text_index in spans:
                if start > prefix_length:
                    start = start + shift if start >= suffix_start else prefix_length
                if end > prefix_length:
                    end = max(end, suffix_start) + shift
                if expected == actual or not self._control_pattern.search(expected, start, end):
                    yield offset + start, offset + end, text_index


def _remove_sentinels(text: str) -> tuple[str, list[tuple[int, int, int]]]:
    """Returns the text without sentinels, and the start, end and value of each intact pair."""
    pieces = _SENTINEL_PATTERN.split(text)
    positions = itertools.accumulate(map(len, pieces[::3]))
    sentinels = zip(positions, map(int, pieces[1::3]), pieces[2::3], strict=False)
    spans = [
        (start, end, int(value))
        for (start, first_type, value), (end, second_type, second_value) in itertools.pairwise(
            sentinels
        )
        if first_type == _OPEN and second_type == _CLOSE and value == second_value
    ]
    return "".join(pieces[::3]), spans


def count_common_prefix(first: str, second: str) -> int:
    """Returns the length of the common prefix, by bisection: "teas", "team" -> 3"""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
