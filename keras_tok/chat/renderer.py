"""Renders one conversation in Python, from validated messages to annotated parts."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from keras_tok.chat.contents import TEXT_KEYS, ContentLocator, adapt_content, map_text
from keras_tok.chat.control_tokens import REASONING_MARKS, classify_turn_tokens
from keras_tok.chat.escaping import Escaper, format_sentinel, format_token_pattern
from keras_tok.chat.messages import REASONING_KEYS, Message, build_message_error, get_function_name
from keras_tok.chat.replies import ReplyLocator
from keras_tok.chat.structure import Part, StructureAnnotator
from keras_tok.chat.template import TEMPLATE_ERRORS, ChatTemplate
from keras_tok.chat.weights import RenderedConversation, TrainedSpanFinder

# Appended to the text to continue. The space shows whether the template trims that text.
_CONTINUATION = format_sentinel(3) + " "
_METADATA_KEYS = frozenset(["role", "name", "weight", "tool_call_id"])


class Renderer:
    """Renders conversations with one template.

    Args:
        template: The template.
        control_tokens: The tokens that data must not produce.
        configured_stop_tokens: The stop tokens in the model's generation config.
    """

    def __init__(
        self,
        template: ChatTemplate,
        control_tokens: frozenset[str],
        configured_stop_tokens: Sequence[str],
    ) -> None:
        self.template = template
        control_pattern = format_token_pattern(control_tokens)
        self.reply_locator = ReplyLocator(template, control_pattern)
        self.turn_tokens = tokens = classify_turn_tokens(
            template, self.reply_locator, control_tokens, configured_stop_tokens
        )
        self.escaper = Escaper(control_tokens)
        self._reply_escaper = Escaper(control_tokens, allowed_tokens=tokens.marks)
        mark_pattern = format_token_pattern({*tokens.marks, *REASONING_MARKS})
        self._content_locator = ContentLocator(template, mark_pattern, re.compile(control_pattern))
        self._span_finder = TrainedSpanFinder(
            template,
            self.reply_locator,
            tokens,
            control_tokens.intersection(tokens.stop_tokens),
            control_pattern,
        )
        self._annotator = StructureAnnotator(template, control_pattern)

    def render(
        self,
        messages: Sequence[Message],
        weights: Sequence[float],
        variables: Mapping[str, Any],
        name: str,
        continued_key: str | None = None,
    ) -> list[Part]:
        """Returns the parts of a conversation.

        Args:
            messages: The result of `normalize_messages`.
            weights: The weight of each message.
            variables: The template's variables, already escaped.
            name: What errors call the conversation.
            continued_key: The key of the final message at whose end the text stops, if any.
        """
        escaped = [self._prepare_message(each, index, name) for index, each in enumerate(messages)]
        if continued_key:
            escaped[-1] = _append_continuation(escaped[-1], continued_key, name)
        try:
            rendering = self.template.render(escaped, variables)
        except TEMPLATE_ERRORS as error:
            raise ValueError(f"The chat template rejects {name}: {error}") from error
        _check_tools_are_rendered(escaped, variables, rendering.text, name)
        contents = self._content_locator.find_contents(escaped, variables, rendering)
        conversation = RenderedConversation(name, escaped, variables, rendering, contents)
        end = _find_continuation(rendering.text, name) if continued_key else len(rendering.text)
        trained_spans = self._span_finder.find_spans(conversation, weights)
        return self._annotator.split_parts(conversation, trained_spans, end)

    def _prepare_message(self, message: Message, index: int, name: str) -> Message:
        """Returns an escaped copy of `message`, with a content that the template renders."""
        template, role = self.template, message["role"]
        role_format = template.get_role_format(role)
        content = message.get("content")
        if role_format is None:
            problem = (
                "has a role that the chat template does not render. Expected one of "
                f"{template.roles}"
            )
        elif "tool_calls" in message and len(message["tool_calls"]) > template.max_tool_calls:
            problem = (
                f"has {len(message['tool_calls'])} tool calls, but the chat template renders at "
                f"most {template.max_tool_calls} in a message, and would drop the rest. Split the "
                "message, or pass a `chat_template` that supports tools"
            )
        elif content is None and not any(
            key in template.source for key in message.keys() - _METADATA_KEYS
        ):
            problem = "has no 'content'. Expected that, or 'tool_calls'"
        elif content is not None and (content := adapt_content(content, role_format)) is None:
            problem = (
                "has a 'content' that the chat template does not render. Expected a string, or a "
                "list of parts such as {'type': 'text', 'text': 'Hi'}"
            )
        else:
            return self._escape_message(
                message if content is None else message | {"content": content}
            )
        raise build_message_error(message, index, name, problem)

    def _escape_message(self, message: Message) -> Message:
        is_reply = message["role"] in self.template.assistant_roles
        escape_text = (self._reply_escaper if is_reply else self.escaper).escape_content
        escape_data = self.escaper.escape_data
        escaped = {}
        for key, value in message.items():
            if key in TEXT_KEYS:
                escaped[key] = map_text(value, escape_text, escape_data)
            elif key == "role":  # It is a standard role, or a literal in the template.
                escaped[key] = value if value.isalpha() else escape_data(value)
            else:
                escaped[escape_data(key)] = escape_data(value)
        return escaped


def _check_tools_are_rendered(
    messages: Sequence[Message], variables: Mapping[str, Any], text: str, name: str
) -> None:
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    for description, functions in (("tool", variables.get("tools") or ()), ("tool call", calls)):
        for function_name in dict.fromkeys(map(get_function_name, functions)):
            if function_name and function_name not in text:
                raise ValueError(
                    f"The chat template drops the {description} {function_name!r} of {name}. "
                    "Remove it, or pass a `chat_template` that supports tools."
                )


def _append_continuation(message: Message, key: str, name: str) -> Message:
    value = message.get(key)
    if isinstance(value, str):
        keys = [each for each in REASONING_KEYS if each in message] if key != "content" else []
        copies = keys if key in keys else [key]
        return message | dict.fromkeys(copies, value + _CONTINUATION)
    parts = list(value) if isinstance(value, list) else []
    for index in reversed(range(len(parts))):
        if "text" in parts[index]:
            parts[index] = parts[index] | {"text": parts[index]["text"] + _CONTINUATION}
            return message | {key: parts}
    raise ValueError(
        f"Received continue_final_message, but the final message of {name} has "
        f"{key}={reprlib.repr(value)}. Expected text to continue."
    )


def _find_continuation(text: str, name: str) -> int:
    """Returns the position at which a text with `_CONTINUATION` is to end."""
    position = text.rfind(_CONTINUATION.rstrip())
    if position < 0:
        raise ValueError(
            f"Received continue_final_message, but the chat template drops the text to continue "
            f"from the final message of {name}. Continue a key that the template renders."
        )
    return position if text.startswith(_CONTINUATION, position) else len(text[:position].rstrip())
