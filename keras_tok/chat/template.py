"""A chat template, and which roles, contents and tools it renders."""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from keras_tok.chat.jinja import Rendering, compile_template
from keras_tok.chat.limits import TemplateLimitError
from keras_tok.chat.messages import Message

SYSTEM_ROLES = ("system", "developer")
STANDARD_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
# What a template raises for data that it does not expect.
TEMPLATE_ERRORS = (jinja2.TemplateError, TypeError, ValueError, LookupError, ArithmeticError)

# Sample text is digits, which no filter changes.
SAMPLE, OTHER_SAMPLE = "8301746", "5927014"
_CALL_IDS = ("call00001", "call00002")  # Mistral's templates require 9 characters.
_FUNCTION_NAMES = ("f4610273", "f7482051")
_SAMPLE_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "x",
            "parameters": {
                "type": "object",
                "properties": {"x": {"type": "integer", "description": "x"}},
                "required": ["x"],
            },
        },
    }
    for name in _FUNCTION_NAMES
]
_UNKNOWN_ROLE = "unknownrole"


class RoleFormat(NamedTuple):
    """How a template renders the messages of one role."""

    renders_strings: bool
    renders_parts: bool  # A list such as [{"type": "text", "text": "Hi"}].
    renders_objects: bool  # Other data, such as a tool's result as a dict.
    trims: bool
    header: str  # The text of a turn before its content, or "" if that is unknown.


class _RenderedSample(NamedTuple):
    rendering: Rendering
    message_index: int


class ChatTemplate:
    """Renders conversations. What the template supports is found by rendering samples.

    Args:
        source: The text of a Jinja template.
        token_variables: Variables such as `bos_token`.
    """

    def __init__(self, source: str, token_variables: Mapping[str, str]) -> None:
        self.source, self.jinja = source, compile_template(source)
        self._default_variables = {
            **token_variables,
            "tools": None,
            "documents": None,
            "add_generation_prompt": False,
        }
        self._role_formats: dict[str, RoleFormat | None] = {}
        # Some templates fail without tools, and some render only lists of parts.
        self._sample_variables: dict[str, Any] = {}
        self._requires_parts = False
        for variables in ({}, {"tools": _SAMPLE_TOOLS}):
            for requires_parts in (False, True):
                self._sample_variables, self._requires_parts = variables, requires_parts
                rendering = self.render_sample([self.build_message("user", SAMPLE)])
                if rendering and SAMPLE in rendering.text:
                    return
        self._sample_variables, self._requires_parts = {}, False

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> Rendering:
        return self.jinja.render(messages, {**self._default_variables, **variables})

    def try_render(
        self, messages: Sequence[Message], variables: Mapping[str, Any]
    ) -> Rendering | None:
        """Returns None if the template rejects the conversation."""
        try:
            return self.render(messages, variables)
        except TemplateLimitError:
            raise
        except TEMPLATE_ERRORS:
            return None

    @property
    def sample_variables(self) -> dict[str, Any]:
        """The variables without which the template renders nothing."""
        return self._sample_variables

    def render_sample(self, messages: Sequence[Message], **variables: Any) -> Rendering | None:
        return self.try_render(messages, self._sample_variables | variables)

    def build_message(self, role: str, text: str = "x") -> Message:
        """Returns a sample message."""
        message = {"role": role, "content": wrap_text(text) if self._requires_parts else text}
        if role not in (*SYSTEM_ROLES, "user", "assistant"):
            message |= {"tool_call_id": _CALL_IDS[0], "name": _FUNCTION_NAMES[0]}
        return message

    def build_tool_call_message(self, call_count: int = 1) -> Message | None:
        """Returns a sample with that many calls, or None if the template renders no such sample."""
        samples = self._render_tool_calls(call_count)
        return next((message for message, has_all_calls in samples if has_all_calls), None)

    def _render_tool_calls(self, call_count: int) -> Iterator[tuple[Message, bool]]:
        """Yields each sample that the template accepts, and whether it renders all of its calls."""
        names, user = _FUNCTION_NAMES[:call_count], self.build_message("user")
        without_calls = self.render_sample([user])
        for arguments in ({"x": 1}, '{"x": 1}'):
            calls = [
                {"type": "function", "id": id_, "function": {"name": name, "arguments": arguments}}
                for id_, name in zip(_CALL_IDS, names, strict=False)
            ]
            message = self.build_message("assistant", "") | {"tool_calls": calls}
            if without_calls and (with_calls := self.render_sample([user, message])):
                # With sample tools, the names are in the text already.
                counts = [
                    [each.text.count(n) for n in names] for each in (with_calls, without_calls)
                ]
                yield message, all(map(operator.gt, *counts))

    @functools.cached_property
    def max_tool_calls(self) -> float:
        """How many calls of one message the template renders without silently dropping any."""
        for call_count in (1, 2):
            results = [has_all_calls for _, has_all_calls in self._render_tool_calls(call_count)]
            if results and not any(results):
                return call_count - 1
        return math.inf

    @functools.cached_property
    def roles(self) -> list[str]:
        """The standard roles that the template renders."""
        return [role for role in STANDARD_ROLES if self.get_role_format(role)]

    def get_role_format(self, role: str) -> RoleFormat | None:
        """Returns None for a role that the template drops, or does not know."""
        if role not in STANDARD_ROLES and role not in self.jinja.literals:
            return None
        if role not in self._role_formats:
            self._role_formats[role] = self._probe_role(role)
        return self._role_formats[role]

    @functools.cached_property
    def assistant_roles(self) -> frozenset[str]:
        """ "assistant", and the other names that the template has for it, such as "chatbot"."""
        literals = {text for text in self.jinja.literals.split("\0") if text.isidentifier()}
        expected = self._render_reply("assistant")
        aliases = {
            role
            for role in literals.difference(STANDARD_ROLES)
            if expected and self._render_reply(role) == expected and self.get_role_format(role)
        }
        return frozenset({"assistant", *aliases})

    def _render_reply(self, role: str) -> str | None:
        reply = self.build_message("assistant", SAMPLE) | {"role": role}
        rendering = self.render_sample([self.build_message("user"), reply])
        return rendering and rendering.text

    def _probe_role(self, role: str) -> RoleFormat | None:
        padded_sample = f"\t{SAMPLE}\t"
        as_string = self._find_sample(role, padded_sample)
        as_part = self._find_sample(role, wrap_text(padded_sample))
        sample = as_string or as_part
        if not sample and role in STANDARD_ROLES and self._rejects_every_sample(role):
            # It may require variables or keys. The real conversation shows what it does.
            return RoleFormat(True, True, role == "tool", trims=False, header="")
        if not sample or (role not in STANDARD_ROLES and self._is_only_echoed(role, sample)):
            return None
        text = sample.rendering.text
        as_parts = self._find_sample(role, [*wrap_text(OTHER_SAMPLE), *wrap_text(SAMPLE)])
        parts_text = as_parts.rendering.text if as_parts else ""
        # A template may write the list as JSON or as its `repr`, keys included.
        shows_keys = any(parts_text.count(key) > text.count(key) for key in ("'text'", '"text"'))
        start, end = sample.rendering.turns.get(sample.message_index, (0, 0))
        header, separator, _ = text[start:end].partition(SAMPLE)
        return RoleFormat(
            renders_strings=bool(as_string),
            renders_parts=OTHER_SAMPLE in parts_text and not shows_keys,
            renders_objects=role not in (*SYSTEM_ROLES, "user", "assistant")
            and bool(self._find_sample(role, {"x": SAMPLE})),
            trims=f"\t{SAMPLE}" not in text,
            header=header.removesuffix("\t") if separator else "",
        )

    def _rejects_every_sample(self, role: str) -> bool:
        """Only "user" and "assistant" are tried, as a template may well reject another role."""
        conversations = self._generate_conversations("user" if role != "assistant" else role)
        return not any(self.render_sample(messages) for messages, _ in conversations)

    def _is_only_echoed(self, role: str, sample: _RenderedSample) -> bool:
        """Whether the template treats `role` as it would any misspelled one."""
        for messages, index in self._generate_conversations(role):
            if index == sample.message_index:
                messages[index] = self.build_message(_UNKNOWN_ROLE, f"\t{SAMPLE}\t")
                other = self.render_sample(messages)
                text = other.text.lower().replace(_UNKNOWN_ROLE, role.lower()) if other else None
                if text == sample.rendering.text.lower():
                    return True
        return False

    def _find_sample(self, role: str, content: Any) -> _RenderedSample | None:
        """Returns the first sample conversation in whose text `content` appears."""
        for messages, index in self._generate_conversations(role):
            messages[index]["content"] = content
            rendering = self.render_sample(messages)
            if rendering and SAMPLE in rendering.text:
                return _RenderedSample(rendering, index)
        return None

    def _generate_conversations(self, role: str) -> Iterator[tuple[list[Message], int]]:
        """Yields conversations with a message of `role` and its index, the likeliest first."""
        user, assistant = self.build_message("user"), self.build_message("assistant")
        contexts: list[list[Message]]
        if role in SYSTEM_ROLES:
            contexts = [[]]
        elif role == "user":
            contexts = [[user, assistant], []]
        elif role == "assistant":
            contexts = [[user]]
        else:
            call = self.build_tool_call_message()
            contexts = [*([[user, call]] if call else []), [user, assistant], [user], []]
        for context in contexts:
            for following in ([], [self.build_message("user")]):
                yield [*context, self.build_message(role), *following], len(context)


def wrap_text(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]
