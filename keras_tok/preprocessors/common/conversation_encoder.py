"""Renders and tokenizes conversations, for the chat and the preference preprocessor."""

import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from keras_tok.chat.chat_format import ChatFormat
from keras_tok.chat.compiled import PartTensors
from keras_tok.chat.messages import convert_to_plain_data, split_tools
from keras_tok.layers.tensors import AnyTensor
from keras_tok.ops.core.arrays import take
from keras_tok.ops.tasks.truncation import Examples, TokenType
from keras_tok.preprocessors.common.conversations import (
    ChatTensors,
    build_conversation_batch,
    convert_parts_to_tensors,
    flatten_messages,
    flatten_parts,
)
from keras_tok.preprocessors.common.inputs import flatten_matching
from keras_tok.tokenizers.base import Tokenizer
from keras_tok.tokenizers.pipeline import TokenizerPipeline
from keras_tok.training.progress import track_progress

type ChatBatch = tuple[ChatTensors, ChatTensors | None]  # With any completions not yet rendered.


def check_template(name: str, value: Any) -> str | None:
    if value is not None and not (isinstance(value, str) and "{" in value):
        raise ValueError(
            f"Received {name}={reprlib.repr(value)}. Expected the text of a Jinja template."
        )
    return value


class ConversationEncoder(tf.Module):
    """A chat format with the pipeline in which its control tokens are special."""

    def __init__(self, tokenizer: Tokenizer, chat_template: str | None) -> None:
        super().__init__()
        self.format = ChatFormat(tokenizer._spec, chat_template)
        spec = self.format.spec
        self._pipeline = tokenizer._pipeline if spec is tokenizer._spec else TokenizerPipeline(spec)

    def render(
        self,
        conversations: Any,
        completions: Any,
        tools: Any,
        variables: Mapping[str, Any],
        *,
        trained_roles: Collection[str],
        last_turn_only: bool = False,
        continued_key: str | None = None,
    ) -> ChatTensors:
        """Renders conversations and any completions, which are plain data, in Python."""
        batch = build_conversation_batch(conversations, completions)
        tool_lists = split_tools(convert_to_plain_data(tools), len(batch.conversations))
        variables = convert_to_plain_data(variables)
        trained_roles = self.format.expand_roles(trained_roles)
        rows, escaped_variables = [], {}
        for index, messages in enumerate(track_progress(batch.conversations, "Rendering")):
            if not index or tool_lists[index] is not tool_lists[index - 1]:
                with_tools = {**variables, "tools": tool_lists[index]}
                escaped_variables = self.format.escape_variables(with_tools)
            rows.append(
                self.format.render(
                    messages,
                    batch.completions[index],
                    escaped_variables,
                    f"conversation {index}",
                    trained_roles=trained_roles,
                    last_turn_only=last_turn_only,
                    continued_key=continued_key,
                )
            )
        return convert_parts_to_tensors(
            rows,
            batch.is_single,
            is_prompt=bool(variables.get("add_generation_prompt") or continued_key),
            is_continued=bool(continued_key),
            has_completion=any(each is not None for each in batch.completions),
        )

    def build_parts(
        self,
        batches: Sequence[ChatBatch],
        trained_roles: Collection[str],
        last_turn_only: bool = False,
    ) -> tuple[PartTensors, Callable[[AnyTensor], AnyTensor]]:
        """Returns the parts of concatenated batches, and a function that restores one's axes."""
        if "role" not in batches[0][0]:
            return _concatenate_batches([flatten_parts(x) for x, _ in batches])
        template = self.format.compiled_template
        messages, unflatten = _concatenate_batches([flatten_messages(*x) for x in batches])
        messages = template.compute_message_weights(messages, trained_roles, last_turn_only)
        parts = template.render(messages, add_generation_prompt=False, continue_final_message=False)
        return parts, unflatten

    def encode_parts(self, parts: PartTensors, **options: Any) -> tuple[Examples, tf.Tensor]:
        """Returns the tokens, and a mask of those that run from untrained into trained text."""
        is_trusted = tf.equal(parts.token_types, TokenType.MARKER)
        encoding, first_parts, last_parts = self._pipeline.encode_parts(
            parts.text, is_trusted, **options
        )
        first_weights, last_weights = (take(parts.weights, x) for x in (first_parts, last_parts))
        # As in transformers, a token is trained if any of its text is.
        weights = tf.maximum(first_weights, last_weights)
        attributes = (take(each, last_parts) for each in (parts.token_types, parts.exchanges))
        examples = Examples(encoding.ids, encoding.row_splits, weights, *attributes)
        return examples, tf.equal(first_weights, 0) & (last_weights > 0)


def _concatenate_batches(batches: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Joins results of `flatten_parts` or `flatten_messages`, whose row counts must be equal."""
    tensors, unflatten = batches[0]
    first_rows = tf.range(tensors[0].nrows())
    for other, _ in batches[1:]:
        rows = tf.range(other[0].nrows())
        with tf.control_dependencies(
            [flatten_matching(rows, "completions", first_rows, "prompts")]
        ):
            tensors = tensors._make(tf.concat(pair, 0) for pair in zip(tensors, other, strict=True))
    return tensors, unflatten
