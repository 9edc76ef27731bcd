"""Finds an assistant's reply in a rendered conversation: the text after the generation prompt."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from keras_tok.chat.contents import count_common_prefix
from keras_tok.chat.jinja import Rendering, Span
from keras_tok.chat.messages import Message
from keras_tok.chat.opaque_string import InspectionError, OpaqueString
from keras_tok.chat.template import SAMPLE, SYSTEM_ROLES, ChatTemplate

_MAX_CACHED_PROMPTS = 64
_MAX_UNIT_LENGTH = 64
_MAX_USER_DISTANCE = 256  # It keeps the search linear in a long series of tool calls.


class ReplyLocator:
    """Locates replies by the generation prompt that the template writes before each.

    The prompt is what `add_generation_prompt=True` appends to the preceding messages. A reply
    starts where its turn departs from that prompt. The turn comes from the template's loop, so
    locating all replies takes linear time.
    """

    def __init__(self, template: ChatTemplate, control_pattern: str) -> None:
        self._template = template
        # A prompt is compared in whole units, as "<think>" and "<b>" share no token.
        self.unit_pattern = re.compile(rf"{control_pattern}|<[^<>\s]*>|\[[^\[\]\s]*\]|\w+|(?s:.)")
        # None marks a prompt that may depend on the contents.
        self._prompt_cache: dict[str, str | None] = {}

    def find_reply(
        self,
        messages: Sequence[Message],
        variables: Mapping[str, Any],
        rendering: Rendering,
        index: int,
        content_start: int | None = None,
    ) -> Span | None:
        """Returns the span from the end of the generation prompt to the end of the turn.

        `content_start` is the position of the message's first text, if that is known.
        """
        if index not in rendering.turns:
            return self._find_reply_by_prefixes(messages, variables, rendering.text, index)
        text, (start, end) = rendering.text, rendering.turns[index]
        prompt = self._header_without_prompt or self.get_generation_prompt(
            messages, variables, index
        )
        if text.startswith(prompt, start, end):
            return start + len(prompt), end
        # The turn may start with other whitespace, or with a default system message.
        prompt = prompt.lstrip()
        header_end = end if content_start is None else max(content_start, start)
        if (position := text.find(prompt, start, header_end)) >= 0:
            return position + len(prompt), end
        # The prompt may end with more than a header, or start with a turn of instructions.
        turn = text[start:end].lstrip()
        suffixes = (prompt[unit.start() :] for unit in self.unit_pattern.finditer(prompt))
        header = next(filter(turn.startswith, suffixes), "")
        return end - len(turn) + max(self.match_prefix(prompt, turn), len(header)), end

    def match_prefix(self, prompt: str, text: str) -> int:
        """Returns the length of the whole units at the start of `prompt` that `text` shares."""
        length = count_common_prefix(prompt, text)
        if length < len(prompt):
            for unit in self.unit_pattern.finditer(prompt, max(length - _MAX_UNIT_LENGTH, 0)):
                if unit.end() > length:
                    return unit.start()
        return length

    def get_generation_prompt(
        self, messages: Sequence[Message], variables: Mapping[str, Any], index: int
    ) -> str:
        """Returns what the template appends to `messages[:index]` to prompt for a reply."""
        names = self._template.jinja.prompt_variable_names
        context = _select_context(messages, index)
        if names is None:  # The template's state decides, so every variable may.
            values = [
                bool(value) if name == "tools" else (name, value)
                for name, value in variables.items()
            ]
        else:
            values = [variables.get(name, ...) for name in names]
        key = repr([[message["role"] for message in context], values])
        try:
            prompt = self._prompt_cache[key]
        except KeyError:
            if len(self._prompt_cache) >= _MAX_CACHED_PROMPTS:
                self._prompt_cache.clear()
            is_fixed = names is not None or not self._inspects_contents(context, variables)
            prompt = self._render_generation_prompt(context, variables) if is_fixed else None
            self._prompt_cache[key] = prompt
        return self._render_generation_prompt(context, variables) if prompt is None else prompt

    def _inspects_contents(self, context: Sequence[Message], variables: Mapping[str, Any]) -> bool:
        opaque = [message | {"content": OpaqueString.from_index(0)} for message in context]
        try:
            return not self._template.try_render(
                opaque, {**variables, "add_generation_prompt": True}
            )
        except InspectionError:
            return True

    def _render_generation_prompt(
        self, context: Sequence[Message], variables: Mapping[str, Any]
    ) -> str:
        for messages in (context, [self._template.build_message("user")]):
            without, with_prompt = (
                self._template.try_render(messages, {**variables, "add_generation_prompt": flag})
                for flag in (False, True)
            )
            if without and with_prompt and messages:
                # The prompt follows the loop, or is written in its last iteration.
                start = self.match_prefix(with_prompt.text, without.text)
                loop_end = max((end for _, end in with_prompt.turns.values()), default=None)
                if loop_end is not None and (loop_end < start or loop_end < len(with_prompt.text)):
                    start = loop_end
                return with_prompt.text[start:]
        return ""

    @functools.cached_property
    def _header_without_prompt(self) -> str:
        """For a template that writes no generation prompt, the header of a reply takes its role."""
        template = self._template
        user = template.build_message("user")
        without, with_prompt, with_reply = (
            template.render_sample([user]),
            template.render_sample([user], add_generation_prompt=True),
            template.render_sample([user, template.build_message("assistant", SAMPLE)]),
        )
        if not (without and with_prompt and with_reply) or without.text != with_prompt.text:
            return ""
        start = self.match_prefix(with_prompt.text, with_reply.text)
        turn_start, _ = with_reply.turns.get(1, (start, 0))
        if with_reply.text[turn_start:start].strip():
            return ""  # The template always writes the prompt.
        header, separator, _ = with_reply.text[turn_start:].partition(SAMPLE)
        return header.rstrip(" ") if separator else ""

    def _find_reply_by_prefixes(
        self, messages: Sequence[Message], variables: Mapping[str, Any], text: str, index: int
    ) -> Span | None:
        """Renders the messages before and through a reply that no loop writes to the output."""
        before, through = (
            self._template.try_render(messages[:end], {**variables, "add_generation_prompt": flag})
            for end, flag in ((index, True), (index + 1, False))
        )
        if not (before and through):
            return None
        start = self.match_prefix(before.text, text)
        if text.startswith(self._header_without_prompt, start):
            start += len(self._header_without_prompt)
        return start, self.match_prefix(through.text, text)


def _select_context(messages: Sequence[Message], index: int) -> list[Message]:
    """Returns the messages before `index` that a generation prompt may depend on.

    They are the system message, the last user message, and the last tool call with its results.
    """
    start = index
    while start > 0 and messages[start - 1]["role"] not in (*SYSTEM_ROLES, "user", "assistant"):
        start -= 1
    indices = set(range(max(start - 1, 0), index)) if start < index else set()
    if index and messages[0]["role"] in SYSTEM_ROLES:
        indices.add(0)
    for user_index in range(start - 1, max(start - _MAX_USER_DISTANCE, -1), -1):
        if messages[user_index]["role"] == "user":
            indices.add(user_index)
            break
    return [messages[each] for each in sorted(indices)]
