"""Splits a rendered conversation into parts, annotated with what truncation may remove."""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_tok.chat.escaping import PLACEHOLDER_PATTERN, unescape
from keras_tok.chat.jinja import Span
from keras_tok.chat.template import STANDARD_ROLES, SYSTEM_ROLES, ChatTemplate
from keras_tok.chat.weights import RenderedConversation, WeightedSpan
from keras_tok.ops.tasks.truncation import NO_EXCHANGE, TokenType

# Between two markers, a template's own text is a role's name if it is at most this long.
_MAX_HEADER_LENGTH = 32
_MAX_CACHED_GAP_LENGTH = 4096
_ROLE_NAME_PATTERN = re.compile(rf"\s*(?:(?:{'|'.join(STANDARD_ROLES)}|model)\b:?\s{{0,2}})?")
# The indices of a part's attributes, after its text.
_TYPE, _WEIGHT, _EXCHANGE = range(3)


class Part(NamedTuple):
    text: str
    token_type: int  # A `TokenType`. Only a marker may hold control tokens.
    weight: float
    exchange: int  # Counts from 1. An exchange is a user's message and the replies to it.


class StructureAnnotator:
    def __init__(self, template: ChatTemplate, control_pattern: str) -> None:
        self._template = template
        # A template may have markers that the vocabulary lacks.
        self._marker_pattern = re.compile(rf"{control_pattern}|<\|[^<>\s]*\|>")
        user_format = template.get_role_format("user")
        self._user_header = user_format.header if user_format else ""
        self._get_template_text_spans = functools.lru_cache(256)(self._find_template_text)

    def split_parts(
        self, conversation: RenderedConversation, trained_spans: Sequence[WeightedSpan], end: int
    ) -> list[Part]:
        """Returns the unescaped text up to `end`, split wherever an attribute changes."""
        text = conversation.rendering.text[:end]
        # An event is a position, whether a span starts there, an attribute and its new value.
        events: list[tuple[int, bool, int, float]] = []
        for start, stop, token_type in self._find_typed_spans(conversation):
            if start < stop:
                events += (start, True, _TYPE, token_type), (stop, False, _TYPE, TokenType.MARKER)
        previous_stop = 0
        for start, stop, weight in sorted(trained_spans):
            if (start := max(start, previous_stop)) < stop:
                events += (start, True, _WEIGHT, weight), (stop, False, _WEIGHT, 0.0)
                previous_stop = stop
        events += [(at, True, _EXCHANGE, each) for at, each in self._find_exchanges(conversation)]

        parts, attributes, position = [], [TokenType.MARKER, 0.0, NO_EXCHANGE], 0
        for next_position, _, attribute, value in [*sorted(events), (end, False, _WEIGHT, 0.0)]:
            if position < next_position and position < end:
                parts.append(Part._make([text[position:next_position], *attributes]))
                position = next_position
            attributes[attribute] = value
        if PLACEHOLDER_PATTERN.search(text):
            return [piece for part in parts for piece in _unescape_part(part)]
        return parts

    def _find_typed_spans(self, conversation: RenderedConversation) -> Iterator[tuple[int, ...]]:
        """Yields the start, end and `TokenType` of all text but markers."""
        messages, rendering = conversation.messages, conversation.rendering
        text, position = rendering.text, 0
        reply_bounds = None
        for start, end, index in (*conversation.contents, (len(text), len(text), 0)):
            if start - position > _MAX_HEADER_LENGTH:
                gap = text[position:start]
                is_cached = len(gap) <= _MAX_CACHED_GAP_LENGTH
                find = self._get_template_text_spans if is_cached else self._find_template_text
                for gap_start, gap_end in find(gap):
                    # Within a reply or a tool's turn it is a call or a result.
                    reply_bounds = reply_bounds or _list_reply_bounds(conversation)
                    is_content = bisect.bisect(reply_bounds, position + gap_start) % 2
                    token_type = TokenType.CONTENT if is_content else TokenType.SYSTEM
                    yield position + gap_start, position + gap_end, token_type
            is_system = messages[index]["role"] in SYSTEM_ROLES
            yield start, end, TokenType.SYSTEM if is_system else TokenType.CONTENT
            position = end

    def _find_template_text(self, gap: str) -> list[Span]:
        """Finds long text between two contents: a default system message, tools or tool calls."""
        limit = len(gap.removesuffix(self._user_header))
        markers = [match.span() for match in self._marker_pattern.finditer(gap, 0, limit)]
        spans = []
        for (_, start), (end, _) in itertools.pairwise([(0, 0), *markers, (limit, limit)]):
            if end - start > _MAX_HEADER_LENGTH and (
                header := _ROLE_NAME_PATTERN.match(gap, start, end)
            ):
                spans.append((header.end(), start + len(gap[start:end].rstrip())))
        return spans

    def _find_exchanges(self, conversation: RenderedConversation) -> list[tuple[int, int]]:
        """Returns each position at which the exchange changes, and the new exchange.

        Removing an exchange must leave what the template would write without it. Normally an
        exchange starts at its user's header. If the first header holds more, such as the system
        message, it has to stay, and all exchanges start after their user's header instead.
        """
        messages, (text, turns, *_) = conversation.messages, conversation.rendering
        content_starts = {span.message_index: span.start for span in conversation.contents[::-1]}
        header, starts_at_header = self._user_header, True
        changes: dict[int, int] = {}
        exchange, previous_role, previous_position = NO_EXCHANGE, None, 0
        for index, message in enumerate(messages):
            role, position = message["role"], turns[index][0] if index in turns else None
            if role == "user" and previous_role != "user":
                exchange += 1
                content_start = content_starts.get(index)
                if exchange == 1:
                    starts_at_header = bool(header) and (
                        content_start is None or text.endswith(header, 0, content_start)
                    )
                if not starts_at_header:
                    position = content_start
                elif content_start is not None and (exchange == 1 or position is None):
                    position = content_start - len(header)
                elif exchange == 1:
                    position = None  # The turn may hold the start token.
            elif not (starts_at_header and {role, previous_role}.intersection(SYSTEM_ROLES)):
                position = None
            if position is not None and position >= previous_position:
                changes[position] = NO_EXCHANGE if role in SYSTEM_ROLES else exchange
                previous_position = position
            previous_role = role
        return list(changes.items())


def _list_reply_bounds(conversation: RenderedConversation) -> list[int]:
    """Returns the start and end of each turn that is neither a user's nor the system's."""
    return sorted(
        bound
        for index, turn in conversation.rendering.turns.items()
        if conversation.messages[index]["role"] not in (*SYSTEM_ROLES, "user")
        for bound in turn
    )


def _unescape_part(part: Part) -> Iterator[Part]:
    """Restores escaped characters. Within a marker they become parts of their own."""
    if part.token_type != TokenType.MARKER:
        yield part._replace(text=unescape(part.text))
        return
    position = 0
    for match in PLACEHOLDER_PATTERN.finditer(part.text):
        yield part._replace(text=part.text[position : match.start()])
        yield part._replace(text=unescape(match[0]), token_type=TokenType.CONTENT)
        position = match.end()
    yield part._replace(text=part.text[position:])
