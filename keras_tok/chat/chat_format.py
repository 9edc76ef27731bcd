"""A model's chat templates together with its vocabulary."""

import dataclasses
import functools
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from keras_tok.chat.compiled import CompiledChatTemplate
from keras_tok.chat.control_tokens import find_control_tokens
from keras_tok.chat.messages import normalize_messages
from keras_tok.chat.renderer import Renderer
from keras_tok.chat.structure import Part
from keras_tok.chat.template import ChatTemplate
from keras_tok.chat.weights import compute_message_weights
from keras_tok.formats.huggingface.special_tokens import KEYS_BY_TOKEN_TYPE, get_token_content
from keras_tok.spec import AddedToken, TokenizerSpec


class ChatFormat:
    """Renders conversations for a tokenizer, with `source` or else with the model's templates.

    Attributes:
        spec: The tokenizer's spec, with every control token made special, so that untrusted
            text cannot produce it.
    """

    def __init__(self, spec: TokenizerSpec, source: str | None) -> None:
        sources = {"default": source} if source else spec.settings.chat_templates
        if "default" not in sources:
            raise ValueError(
                "The tokenizer's files have no chat template. Load the model's instruct version, "
                "or pass a template as `chat_template`."
            )
        token_variables = _get_token_variables(spec)
        templates = {
            name: ChatTemplate(sources[name], token_variables)
            for name in ("default", "tool_use")
            if name in sources
        }
        vocabulary = spec.vocabulary
        self._control_tokens = find_control_tokens(list(templates.values()), spec)
        stop_tokens = [vocabulary.tokens[token_id] for token_id in spec.stop_token_ids]
        self._renderers = {
            name: Renderer(template, self._control_tokens, stop_tokens)
            for name, template in templates.items()
        }
        self.template = templates["default"]
        ordinary_tokens = sorted(self._control_tokens.difference(vocabulary.special_ids))
        vocabulary = vocabulary.with_added(AddedToken(t, is_piece=True) for t in ordinary_tokens)
        self.spec = dataclasses.replace(spec, vocabulary=vocabulary) if ordinary_tokens else spec

    @functools.cached_property
    def compiled_template(self) -> CompiledChatTemplate:
        return CompiledChatTemplate(self._renderers["default"])

    def get_stop_tokens(self) -> list[str]:
        """Raises `ValueError` if the template ends a turn with something other than a token."""
        turn_tokens = self._renderers["default"].turn_tokens
        if not turn_tokens.stop_tokens:
            marker = turn_tokens.end_marker.strip()
            raise ValueError(
                f"The chat template ends a reply with {turn_tokens.end_marker!r}, which is not a "
                "token, so no id stops generation. "
                + (
                    "Add the template's markers as tokens, as in "
                    f"`tokenizer.with_added_tokens([{marker!r}], special=True)`, and grow the "
                    "model's embedding."
                    if marker
                    else "Make the template write `{{ eos_token }}` or an added token there."
                )
            )
        tokens = (
            token for each in self._renderers.values() for token in each.turn_tokens.stop_tokens
        )
        return list(dict.fromkeys(tokens))

    def get_hidden_tokens(self) -> frozenset[str]:
        """Returns the tokens that decoding omits: the control tokens, but not a reply's marks."""
        marks = (each.turn_tokens.marks for each in self._renderers.values())
        return self._control_tokens.difference(*marks)

    def expand_roles(self, roles: Collection[str]) -> frozenset[str]:
        """Adds the template's other names for the assistant."""
        return frozenset(roles) | (self.template.assistant_roles if "assistant" in roles else set())

    def escape_variables(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Returns plain data for `render`. Raises `ValueError` for data that it would drop."""
        template = self._select_renderer(variables).template
        for name in ("tools", "documents"):
            if variables.get(name) and name not in template.jinja.variable_names:
                raise ValueError(
                    f"Received {name}={reprlib.repr(variables[name])}, but the chat template does "
                    f"not render {name}. Pass a `chat_template` that does, or describe them in a "
                    "message."
                )
        escape = self._renderers["default"].escaper.escape_data
        return {name: escape(value) for name, value in variables.items()}

    def render(
        self,
        messages: Any,
        completion: Sequence[Any] | None,
        variables: Mapping[str, Any],
        name: str,
        *,
        trained_roles: Collection[str],
        last_turn_only: bool,
        continued_key: str | None,
    ) -> list[Part]:
        """Returns the parts of one conversation in plain data. `name` identifies it in errors."""
        messages = normalize_messages(messages, name)
        prompt_length = 0 if completion is None else len(messages)
        if completion is not None:
            messages += normalize_messages(completion, f"the completion of {name}")
        weights = [0.0] * len(messages)
        if trained_roles:
            weights = compute_message_weights(
                messages,
                name,
                trained_roles=trained_roles,
                last_turn_only=last_turn_only,
                prompt_length=prompt_length,
            )
        renderer = self._select_renderer(variables)
        return renderer.render(messages, weights, variables, name, continued_key)

    def _select_renderer(self, variables: Mapping[str, Any]) -> Renderer:
        """A model may have a second template for conversations with tools."""
        has_tools = variables.get("tools") is not None
        return self._renderers["tool_use" if has_tools and len(self._renderers) > 1 else "default"]


def _get_token_variables(spec: TokenizerSpec) -> dict[str, str]:
    """Returns variables such as `bos_token`."""
    tokens = {
        keys[0]: spec.vocabulary.get_special_token(role)
        for role, keys in KEYS_BY_TOKEN_TYPE.items()
    }
    config = spec.settings.config
    tokens |= {
        key: get_token_content(token) for key, token in config.items() if key.endswith("_token")
    }
    return {name: token for name, token in tokens.items() if isinstance(token, str)}
