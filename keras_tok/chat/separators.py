"""Derives a table of the text that a chat template writes between contents.

Many templates only put fixed text between the contents, chosen by the roles around it. Such a
template is run on every short sequence of roles, with contents that cannot be inspected. If one
table explains all the results, it gives Jinja's text for any content.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keras_tok.chat.messages import Message
from keras_tok.chat.opaque_string import (
    END,
    TRIMMED,
    UNTRIMMED,
    InspectionError,
    OpaqueString,
    raise_inspection_error,
)
from keras_tok.chat.template import ChatTemplate, wrap_text

_MAX_SEQUENCE_LENGTH = 5
_LONG_SEQUENCE_LENGTH = 41  # One sequence this long exposes a template that counts its turns.
_MAX_TOTAL_STEP_COUNT = 2_000_000
_POSITION_COUNT = 4  # The first separator, the second, and later ones by their parity.
_CONTENT_PATTERN = re.compile(f"([{UNTRIMMED}{TRIMMED}])(\\d+){END}")


class UnsupportedTemplateError(Exception):
    """No table reproduces the template. The message says why."""


class Separator(NamedTuple):
    text: str
    trims_next_content: bool


class Occurrence(NamedTuple):
    """A sequence of role indices in which a separator precedes the message at `position`."""

    roles: Sequence[int]
    is_prompt: bool
    position: int


class SeparatorTable:
    """A separator's key consists of the first role, its position, and the roles around it.

    Raises:
        UnsupportedTemplateError: If the template's output for `roles` does not fit a table.
    """

    def __init__(self, template: ChatTemplate, roles: Sequence[str]) -> None:
        self._template, self.roles = template, roles
        self._next_role_count = len(roles) + 2  # The end of the text, or a prompt, may be next.
        self.key_count = self.compute_key(len(roles), 0, 0, 0)
        self.separators: dict[int, Separator] = {}
        self.occurrences: dict[int, Occurrence] = {}
        self._step_count, rejected_keys = 0, []
        for sequence, is_prompt in itertools.product(self._generate_sequences(), (False, True)):
            keys = self._list_keys(sequence, is_prompt)
            if separators := self._render_separators(sequence, is_prompt):
                for position, (key, separator) in enumerate(zip(keys, separators, strict=True)):
                    self._insert(key, separator, Occurrence(sequence, is_prompt, position))
            else:
                rejected_keys.append(keys)
        if not self.separators or any(self.separators.keys() >= {*keys} for keys in rejected_keys):
            raise UnsupportedTemplateError("it omits, repeats or moves messages")
        self._check_literal_contents()

    def compute_key(
        self, first_role: Any, position: Any, previous_role: Any, next_role: Any
    ) -> Any:
        """Takes integers or tensors. `position` is 0, 1, or 2 plus the parity of a later one."""
        key = (first_role * _POSITION_COUNT + position) * len(self.roles) + previous_role
        return key * self._next_role_count + next_role

    def _list_keys(self, sequence: Sequence[int], is_prompt: bool) -> list[int]:
        next_roles = [*sequence, len(self.roles) + is_prompt]
        return [
            self.compute_key(sequence[0], min(i, 2 + i % 2), sequence[max(i - 1, 0)], next_role)
            for i, next_role in enumerate(next_roles)
        ]

    def _generate_sequences(self) -> Iterator[Sequence[int]]:
        indices = range(len(self.roles))
        for length in range(1, _MAX_SEQUENCE_LENGTH):
            yield from itertools.product(indices, repeat=length)
        # The longest sequences only confirm the table, so they leave out the rarest role.
        common = [index for index in indices if self.roles[index] != "developer"]
        yield from itertools.product(indices, *[common] * (_MAX_SEQUENCE_LENGTH - 1))
        if {"user", "assistant"} <= set(self.roles):
            exchange = self.roles.index("user"), self.roles.index("assistant")
            yield (exchange * _LONG_SEQUENCE_LENGTH)[:_LONG_SEQUENCE_LENGTH]

    def _insert(self, key: int, separator: Separator, occurrence: Occurrence) -> None:
        if self.separators.setdefault(key, separator) != separator:
            raise UnsupportedTemplateError("the text between two messages depends on others")
        # An occurrence after a user's message is within an exchange, which is the general case.
        known = self.occurrences.get(key)
        if known is None or (self._follows_user(occurrence) and not self._follows_user(known)):
            self.occurrences[key] = occurrence

    def _follows_user(self, occurrence: Occurrence) -> bool:
        return any(self.roles[i] == "user" for i in occurrence.roles[: occurrence.position])

    def _render_separators(self, sequence: Sequence[int], is_prompt: bool) -> list[Separator]:
        """Returns no separators if the template rejects the roles, or does not keep their order."""
        indices = list(map(str, range(len(sequence))))
        contents = list(map(OpaqueString.from_index, range(len(sequence))))
        pieces = _CONTENT_PATTERN.split(self._render(sequence, contents, is_prompt) or "")
        if pieces[2::3] != indices:
            return []
        trims = [*(mark == TRIMMED for mark in pieces[1::3]), False]
        return list(map(Separator, pieces[::3], trims))

    def _check_literal_contents(self) -> None:
        """A macro's or a filter's result is not opaque, so the template's literals are tried."""
        literals = {text for text in self._template.jinja.literals.split("\0") if len(text) < 100}
        for sequence in itertools.product(range(len(self.roles)), repeat=3):
            keys = self._list_keys(sequence, is_prompt=False)
            if not self.separators.keys() >= {*keys}:
                continue
            *separators, last = (self.separators[key] for key in keys)
            for content in ["", " \n", ' A\tb\n\nc"é\\ ', *literals]:
                texts = (
                    text + (content.strip() if trims else content) for text, trims in separators
                )
                if self._render(sequence, [content] * 3, False) != "".join([*texts, last.text]):
                    raise UnsupportedTemplateError("it changes the text of a message")

    def _render(
        self, sequence: Sequence[int], contents: Sequence[str], is_prompt: bool
    ) -> str | None:
        variables = {"add_generation_prompt": is_prompt, "strftime_now": raise_inspection_error}
        try:
            messages = self._build_messages(sequence, contents)
            rendering = self._template.try_render(messages, variables)
        except InspectionError:
            reason = "it depends on the text of a message, or on the date"
            raise UnsupportedTemplateError(reason) from None
        self._step_count += rendering.step_count if rendering else 0
        if self._step_count > _MAX_TOTAL_STEP_COUNT:
            raise UnsupportedTemplateError(
                f"it takes over {_MAX_TOTAL_STEP_COUNT:,} steps to analyze"
            )
        return rendering and rendering.text

    def _build_messages(self, sequence: Sequence[int], contents: Sequence[str]) -> list[Message]:
        messages: list[Message] = []
        for index, content in zip(sequence, contents, strict=True):
            role_format = self._template.get_role_format(self.roles[index])
            requires_parts = role_format and not role_format.renders_strings
            messages.append(
                {
                    "role": self.roles[index],
                    "content": wrap_text(content) if requires_parts else content,
                }
            )
        return messages
