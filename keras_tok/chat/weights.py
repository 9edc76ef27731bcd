"""Decides which messages are trained, and which spans of the rendered text they cover."""

import bisect
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from keras_tok.chat.contents import ContentSpan
from keras_tok.chat.control_tokens import TurnTokens
from keras_tok.chat.escaping import format_token_pattern
from keras_tok.chat.jinja import Rendering, Span
from keras_tok.chat.messages import Message, build_message_error, get_function_name
from keras_tok.chat.replies import ReplyLocator
from keras_tok.chat.template import ChatTemplate


class WeightedSpan(NamedTuple):
    start: int
    end: int
    weight: float


class RenderedConversation(NamedTuple):
    """An escaped conversation with its text. `name` identifies it in errors."""

    name: str
    messages: Sequence[Message]
    variables: Mapping[str, Any]
    rendering: Rendering
    contents: Sequence[ContentSpan]


def compute_message_weights(
    messages: Sequence[Message],
    name: str,
    *,
    trained_roles: Collection[str],
    last_turn_only: bool,
    prompt_length: int,
) -> list[float]:
    """Returns each message's weight. The first `prompt_length` messages are not trained."""
    weights = []
    for index, message in enumerate(messages):
        is_trained = message["role"] in trained_roles
        if not is_trained and message.get("weight"):
            problem = (
                f"has weight={message['weight']!r}, but its role is not trained. Remove the "
                "weight, or add the role to `train_on`"
            )
            raise build_message_error(message, index, name, problem)
        weights.append(float(message.get("weight", 1)) if is_trained else 0.0)
    first_trained = prompt_length
    if last_turn_only:
        indices = [i for i, message in enumerate(messages) if message["role"] in trained_roles]
        first_trained = max([first_trained, *indices[-1:]])
    return [0.0] * first_trained + weights[first_trained:]


class TrainedSpanFinder:
    """Finds the text that the model must generate for each trained message."""

    def __init__(
        self,
        template: ChatTemplate,
        locator: ReplyLocator,
        turn_tokens: TurnTokens,
        stop_tokens: Collection[str],
        control_pattern: str,
    ) -> None:
        self._template, self._locator = template, locator
        self._stop_pattern = re.compile(format_token_pattern(stop_tokens))
        self._next_stop_pattern = re.compile(rf"\s*{self._stop_pattern.pattern}")
        self._next_token_pattern = re.compile(rf"\s*{control_pattern}")
        marker = turn_tokens.end_marker
        self._turn_separator = marker[len(marker.rstrip()) :] if marker.strip() else ""

    def find_spans(
        self, conversation: RenderedConversation, weights: Sequence[float]
    ) -> list[WeightedSpan]:
        """Raises `ValueError` if a message with weight cannot be located."""
        own_contents: dict[int, Span] = {}
        for start, end, index in conversation.contents:
            own_contents[index] = own_contents.get(index, (start, end))[0], end
        roles = self._template.assistant_roles
        replies = [i for i, each in enumerate(conversation.messages) if each["role"] in roles]
        if self._template.jinja.has_generation_blocks:
            spans = self._find_generation_blocks(conversation, replies, weights)
        else:
            spans = [
                WeightedSpan(*self._find_reply(conversation, i, own_contents.get(i)), weights[i])
                for i in replies
                if weights[i]
            ]
        for index, message in enumerate(conversation.messages):
            if weights[index] and message["role"] not in roles:
                span = self._find_other_turn(conversation, index, own_contents.get(index))
                spans.append(WeightedSpan(*span, weights[index]))
        return spans

    def _find_reply(
        self, conversation: RenderedConversation, index: int, content: Span | None
    ) -> Span:
        """Returns the span from the generation prompt through the token that stops generation."""
        _, messages, variables, rendering, contents = conversation
        text = rendering.text
        span = self._locator.find_reply(
            messages, variables, rendering, index, content[0] if content else None
        )
        if span is None or (content and not span[0] <= content[1] <= span[1]):
            raise _build_location_error(conversation, index)
        start, end = span
        # Some templates write a stop token between the calls of one message.
        calls = messages[index].get("tool_calls", ())
        position = content[1] if content and not calls else start
        for call in calls:
            position = max(text.find(get_function_name(call) or "", position, end) + 1, position)
        stop = self._stop_pattern.search(text, position, end)
        if stop := stop or self._next_stop_pattern.match(text, end):
            end = stop.end()
        elif text.endswith(self._turn_separator, start, end):
            end -= len(self._turn_separator)
        overlapping = contents[
            bisect.bisect_right(contents, start, key=lambda span: span.end) : bisect.bisect_left(
                contents, end, key=lambda span: span.start
            )
        ]
        if start >= end or any(span.message_index != index for span in overlapping):
            raise _build_location_error(conversation, index)
        return start, end

    def _find_generation_blocks(
        self, conversation: RenderedConversation, replies: Sequence[int], weights: Sequence[float]
    ) -> list[WeightedSpan]:
        """Gives each generation block the weight of the last reply that starts before its end."""
        _, messages, variables, rendering, _ = conversation
        trained_replies = [index for index in replies if weights[index]]
        if not trained_replies:
            return []
        reply_starts = []
        for index in replies:
            turn = rendering.turns.get(index) or self._locator.find_reply(
                messages, variables, rendering, index
            )
            if turn is None:
                raise _build_location_error(conversation, index)
            reply_starts.append(turn[0])
        spans, end = [], 0
        for position, block in rendering.generation_blocks:
            # In a macro, a block follows the position at which the macro was called.
            start = rendering.text.find(block, max(position, end))
            if start < 0:
                block = block.strip()
                start = rendering.text.find(block, max(position, end))
            if start < 0:
                raise _build_location_error(conversation, trained_replies[0])
            end = start + len(block)
            weight = weights[replies[max(bisect.bisect_left(reply_starts, end) - 1, 0)]]
            if weight and block:
                spans.append(WeightedSpan(start, end, weight))
        if not spans:
            raise _build_location_error(conversation, trained_replies[0])
        return spans

    def _find_other_turn(
        self, conversation: RenderedConversation, index: int, content: Span | None
    ) -> Span:
        """No generation prompt precedes other roles. Returns the content and the next token."""
        rendering = conversation.rendering
        if content is None:
            role_format = self._template.get_role_format(conversation.messages[index]["role"])
            start, end = rendering.turns.get(index, (0, 0))
            if not (role_format and rendering.text.startswith(role_format.header, start, end)):
                raise _build_location_error(conversation, index)
            start += len(role_format.header)
            return start, start + len(rendering.text[start:end].rstrip())
        match = self._next_token_pattern.match(rendering.text, content[1])
        return content[0], match.end() if match else content[1]


def _build_location_error(conversation: RenderedConversation, index: int) -> ValueError:
    return ValueError(
        f"Message {index} of {conversation.name} is trained, but its turn cannot be located in the "
        "chat template's output, or is empty. Give the message `'weight': 0`, or pass a "
        "`chat_template` with `{% generation %}` marks around each reply."
    )
