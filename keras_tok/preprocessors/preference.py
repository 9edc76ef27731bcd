"""Features and labels for learning from a preferred and a rejected completion of each prompt."""

import contextlib
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_tok.arguments import check_flag, reject_arguments
from keras_tok.chat.messages import convert_to_plain_data
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import AnyTensor, convert_to_text, flatten
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Example,
    NumberInput,
    Padding,
    SequenceLength,
    Side,
    Tensor,
    TextInput,
)
from keras_tok.ops.tasks import preference
from keras_tok.ops.tasks.truncation import Examples
from keras_tok.preprocessors.common.base import NO_EXTRA_FEATURES_ADVICE
from keras_tok.preprocessors.common.conversation_encoder import (
    ChatBatch,
    ConversationEncoder,
    check_template,
)
from keras_tok.preprocessors.common.conversations import (
    ChatTensors,
    ConversationInput,
    convert_chat_tensors,
    convert_completion_tensors,
    has_tensor_keys,
)
from keras_tok.preprocessors.common.inputs import (
    Texts,
    convert_weights,
    flatten_matching,
    parse_inputs,
)
from keras_tok.preprocessors.common.next_token import (
    NextTokenPreprocessor,
    add_special_tokens,
    build_text_template,
)
from keras_tok.preprocessors.common.preferences import (
    COMPLETION_KEYS,
    Preferences,
    parse_preferences,
)
from keras_tok.tokenizers.base import Tokenizer

_TRAINED_ROLES = ("assistant",)


@keras.saving.register_keras_serializable("keras_tok")
class PreferencePreprocessor(NextTokenPreprocessor):
    """Converts (prompts, chosen, rejected) to (features, the next id at each position, weights).

    Each result has an axis of 2 before the tokens: the prompt with the chosen completion, and with
    the rejected one. Both rows have the same prompt tokens, also when they are truncated, and
    weight on their own completion alone. That is what DPO and a reward model take.

    Prompts are strings, or messages in any form that `ChatPreprocessor` takes. The completion of
    messages is a list of messages, one message, or the text of a reply.

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 1024, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        add_start_token: Whether a string prompt starts with the start token. None follows the
            tokenizer's template.
        add_end_token: Whether the completion of a string ends with the end token.
        chat_template: The text of a Jinja template for messages. By default, the model's own.
        padding: "max_length" pads rows to the sequence length. "longest" pads them to the longest
            row of the batch, and the sequence length only truncates.
        pad_to_multiple_of: Rounds the padded length up to a multiple, at most the sequence length.
        padding_side: "right" or "left". None follows the model's files, or else is "right".
        truncation_side: The side on which a completion loses tokens, with the same values.
        features: The names of the features to return. None selects the defaults.
        dtype: "int32" or "int64", for integer features and labels.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hot", "tea"])
    >>> features, labels, weights = keras_tok.PreferencePreprocessor(tok, 4)(("hot", " tea", ""))
    >>> labels.numpy().tolist(), weights.numpy().tolist()
    ([[4, 5, 3, 0], [4, 3, 0, 0]], [[0.0, 1.0, 1.0, 0.0], [0.0, 1.0, 0.0, 0.0]])
    """

    add_start_token = Option(check_flag, optional=True)
    add_end_token = Option(check_flag)
    chat_template = Option(check_template, read_only=True)

    _chunk_advice = "a row holds a prompt and a completion"

    @reject_arguments(extra_features=NO_EXTRA_FEATURES_ADVICE)
    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: SequenceLength = "auto",
        *,
        add_start_token: bool | None = None,
        add_end_token: bool = True,
        chat_template: str | None = None,
        padding: Padding = "max_length",
        pad_to_multiple_of: int | None = None,
        padding_side: Side | None = None,
        truncation_side: Side | None = None,
        features: Iterable[str] | None = None,
        dtype: str | None = None,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(
            tokenizer,
            sequence_length,
            padding=padding,
            pad_to_multiple_of=pad_to_multiple_of,
            padding_side=padding_side,
            truncation_side=truncation_side,
            features=features,
            dtype=dtype,
            name=name,
            trainable=trainable,
        )
        self.add_start_token, self.add_end_token = add_start_token, add_end_token
        self.chat_template = chat_template
        # Strings need no template, so an error in the model's own is left to a call with messages.
        self._encoder: ConversationEncoder | None = None
        with contextlib.suppress(*[] if chat_template else [ValueError]):
            self._encoder = ConversationEncoder(tokenizer, chat_template)
        self._check_options()

    def call(
        self,
        x: TextInput | ConversationInput,
        *rest: TextInput | ConversationInput | NumberInput,
        y: NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> Example:
        """Returns features, labels and weights. The next tokens replace any other label.

        It takes a tuple `(prompts, chosen, rejected)`, the three as arguments, a dict with the keys
        "prompt", "chosen" and "rejected", a list of such tuples or dicts, or the result of
        `render`. `sample_weight` has one value for each prompt.
        """
        triple, others = parse_preferences(x, rest)
        weights = convert_weights(
            parse_inputs(None, *others, y=y, sample_weight=sample_weight).sample_weight
        )
        if triple.is_text:
            options = self._get_encode_options(special_tokens_in_strings, training)
            texts = tuple(map(convert_to_text, triple))
            return self._run(self._compute_text_example, texts, weights, **options)
        self._reject_string_options(special_tokens_in_strings)
        options = self._get_sampling_options(training)
        sides = self._convert_conversations(triple)
        return self._run(self._compute_chat_example, sides, weights, **options)

    __call__ = expose_signature(call)

    @disable_autograph
    def render(
        self, preferences: ConversationInput, tools: Iterable[Any] | None = None, **variables: Any
    ) -> dict[str, dict[str, Tensor]]:
        """Returns tensors that the layer takes, for messages and any template.

        Args:
            preferences: `(prompts, chosen, rejected)` as messages, in any form that a call takes.
            tools: The JSON schemas of the tools that the model may call, as one list for all
                prompts or one list for each.
            **variables: More variables for the template, such as `enable_thinking`.

        Raises:
            ValueError: If a message is invalid, or the template rejects it or would drop a tool.
        """
        triple, _ = parse_preferences(convert_to_plain_data(preferences))
        return self._render(triple, convert_to_plain_data(tools), variables)

    def _check_options(self) -> None:
        super()._check_options()
        if self._encoder is None:  # Only strings can follow, so their tokens must exist.
            build_text_template(self.tokenizer, self.add_start_token, self.add_end_token)

    def _require_encoder(self) -> ConversationEncoder:
        """Returns the encoder of messages, or raises the error of the model's template."""
        return self._encoder or ConversationEncoder(self.tokenizer, None)

    def _reject_string_options(self, special_tokens_in_strings: bool | None) -> None:
        for name, value, is_set in (
            ("add_start_token", self.add_start_token, self.add_start_token is not None),
            ("add_end_token", self.add_end_token, not self.add_end_token),
            ("special_tokens_in_strings", special_tokens_in_strings, special_tokens_in_strings),
        ):
            if is_set:
                raise ValueError(
                    f"Received {name}={value} and messages, whose special tokens come from the "
                    f"chat template. Leave `{name}` out, or pass strings."
                )

    def _render(
        self, triple: Preferences, tools: Any, variables: Mapping[str, Any]
    ) -> dict[str, ChatTensors]:
        prompts, *sides = map(convert_to_plain_data, triple)
        if not isinstance(prompts, list | tuple) or any(side is None for side in sides):
            raise TypeError(
                f"Received {reprlib.repr((prompts, *sides))}. Expected prompts as lists of "
                "messages, each with a chosen and a rejected completion."
            )
        encoder, variables = self._require_encoder(), {"add_generation_prompt": False, **variables}
        return {
            key: encoder.render(prompts, side, tools, variables, trained_roles=_TRAINED_ROLES)
            for key, side in zip(COMPLETION_KEYS, sides, strict=True)
        }

    def _convert_conversations(self, triple: Preferences) -> tuple[ChatBatch, ...]:
        prompts, *sides = triple
        if prompts is None and all(map(has_tensor_keys, sides)):
            return tuple((convert_chat_tensors(side), None) for side in sides)
        if not has_tensor_keys(prompts):
            return tuple((side, None) for side in self._render(triple, None, {}).values())
        prompts = convert_chat_tensors(prompts)
        return tuple((prompts, convert_completion_tensors(prompts, side)) for side in sides)

    def _compute_text_example(
        self, texts: Texts, weights: AnyTensor | None, **options: Any
    ) -> Example:
        prompts, unflatten = flatten(texts[0])
        sides = [
            flatten_matching(side, f"{key} completions", texts[0], "prompts")
            for key, side in zip(COMPLETION_KEYS, texts[1:], strict=True)
        ]
        pipeline, is_sampled = self.tokenizer._pipeline, options.get("sample")
        if (
            is_sampled
        ):  # The rows' prompts are sampled separately, so no token may span the boundary.
            rows = tf.tile(prompts, [2]), tf.concat(sides, 0)
            encoding, is_trained = pipeline.encode_continued(*rows, **options)
        else:
            joined = tf.concat([*(prompts + side for side in sides), prompts], 0)
            encoding, is_trained = preference.find_completions(pipeline.encode(joined, **options))
        template = build_text_template(self.tokenizer, self.add_start_token, self.add_end_token)
        if (end_id := template[-1].token_id) is not None and options["match_special"]:
            encoding, is_trained = preference.remove_final_token(encoding, is_trained, end_id)
        examples = add_special_tokens(encoding, is_trained, template)
        examples = preference.copy_prompts(examples) if is_sampled else examples
        return self._pad_pairs(examples, weights, unflatten)

    def _compute_chat_example(
        self, sides: Sequence[ChatBatch], weights: AnyTensor | None, **options: Any
    ) -> Example:
        encoder = self._require_encoder()
        parts, unflatten = encoder.build_parts(sides, _TRAINED_ROLES)
        examples, _ = encoder.encode_parts(parts)
        if options.get("sample"):
            sampled, is_mixed = encoder.encode_parts(parts, **options)
            examples = preference.merge_sampled_pairs(examples, sampled, is_mixed)
        return self._pad_pairs(examples, weights, unflatten)

    def _pad_pairs(
        self,
        examples: Examples,
        weights: AnyTensor | None,
        unflatten: Callable[[AnyTensor], AnyTensor],
    ) -> Example:
        """Truncates and pads 2n examples, and stacks them as n pairs."""
        if (length := self.sequence_length) is not None:
            examples = preference.truncate_pairs(examples, length, self.truncation_side)
        if weights is not None:
            pairs = tf.range(tf.size(examples.row_splits) // 2)
            weights = tf.tile(flatten_matching(weights, "sample weights", pairs, "prompts"), [2])
        rows = self._pad_examples(examples, weights)
        stacked = tf.nest.map_structure(lambda tensor: tf.stack(tf.split(tensor, 2), 1), rows)
        return self._restore_shape(unflatten, stacked)
