"""Features and labels for fine-tuning on conversations, and prompts for a chat model."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from keras_tok.arguments import check_choice, check_flag, check_integer, reject_arguments
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import AnyTensor, convert_outputs, flatten
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Example,
    Features,
    NumberInput,
    Padding,
    SequenceLength,
    Side,
    Tensor,
    TextInput,
)
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.ops.tasks.batching import batch_by_bytes
from keras_tok.ops.tasks.truncation import Examples
from keras_tok.preprocessors.common import generation
from keras_tok.preprocessors.common.base import NO_EXTRA_FEATURES_ADVICE, SIDES
from keras_tok.preprocessors.common.conversation_encoder import ConversationEncoder, check_template
from keras_tok.preprocessors.common.conversations import (
    ChatTensors,
    ConversationInput,
    convert_chat_tensors,
    convert_completion_tensors,
    flatten_messages,
    flatten_parts,
    has_tensor_keys,
    is_completion,
    parse_conversations,
)
from keras_tok.preprocessors.common.inputs import convert_weights
from keras_tok.preprocessors.common.next_token import NextTokenPreprocessor
from keras_tok.tokenizers.base import Tokenizer


def _check_roles(name: str, value: str | Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


@keras.saving.register_keras_serializable("keras_tok")
class ChatPreprocessor(NextTokenPreprocessor):
    """Converts conversations to (features, the next id at each position, weights).

    The ids are those of transformers' `apply_chat_template`, but no user, system or tool text
    produces a control token. A trained reply has weight from the generation prompt through the
    token that stops generation, or where the template's `{% generation %}` marks say.

    It takes lists of `{"role": ..., "content": ...}`, a dict of ragged tensors with those keys, or
    what `render` returns. A message's `"weight"` scales the weights of its turn. Given prompts and
    completions, as `pre(prompts, completions)`, only the completions are trained.

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 1024, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        train_on: The roles whose turns have weight.
        last_turn_only: Whether only the last of those turns has weight.
        chat_template: The text of a Jinja template. By default, the model's own.
        prompt_padding_side: The side on which `generate_preprocess` pads, if not `padding_side`.
        prompt_padding_id: The id with which it pads. None selects the pad token, or an ordinary
            token if that is missing or is the end token.
        padding: "max_length" pads rows to the sequence length. "longest" pads them to the longest
            row of the batch, and the sequence length only truncates.
        pad_to_multiple_of: Rounds the padded length up to a multiple, at most the sequence length.
        padding_side: "right" or "left". None follows the model's files, or else is "right".
        truncation_side: The side that loses tokens, with the same values.
        features: The names of the features to return. None selects the defaults.
        dtype: "int32" or "int64", for integer features and labels.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[SEP]", "user", "assistant", "tea"])
    >>> template = "{% for m in messages %}{{ m.role }} {{ m.content }}[SEP]{% endfor %}"
    >>> pre = keras_tok.ChatPreprocessor(tok, None, chat_template=template)
    >>> chat = [{"role": "user", "content": "tea"}, {"role": "assistant", "content": "tea"}]
    >>> features, labels, weights = pre(chat)
    >>> labels.numpy().tolist(), weights.numpy().tolist()
    ([5, 2, 4, 5, 2, 0], [0.0, 0.0, 0.0, 1.0, 1.0, 0.0])
    """

    prompt_padding_side = Option(check_choice, choices=(*SIDES, None))
    prompt_padding_id = Option(check_integer, minimum=0, optional=True)
    train_on = Option(_check_roles)
    last_turn_only = Option(check_flag)
    chat_template = Option(check_template, read_only=True)

    _chunk_advice = "the rest of a conversation decides how many tokens fit"

    @reject_arguments(extra_features=NO_EXTRA_FEATURES_ADVICE)
    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: SequenceLength = "auto",
        *,
        train_on: Iterable[str] = ("assistant",),
        last_turn_only: bool = False,
        chat_template: str | None = None,
        prompt_padding_side: Side | None = None,
        prompt_padding_id: int | None = None,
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
        self.prompt_padding_side, self.prompt_padding_id = prompt_padding_side, prompt_padding_id
        self.train_on, self.last_turn_only = train_on, last_turn_only
        self.chat_template = chat_template
        self._encoder = ConversationEncoder(tokenizer, chat_template)
        self._check_options()

    @property
    def stop_token_ids(self) -> list[int]:
        """The ids that end a reply: those of the template and of generation_config.json.

        Raises `ValueError` if the template's end marker is not a token.
        """
        return list(map(self.tokenizer.token_to_id, self._encoder.format.get_stop_tokens()))

    def call(
        self,
        x: ConversationInput,
        y: ConversationInput | TextInput | None = None,
        sample_weight: NumberInput | None = None,
        *,
        training: bool | None = None,
    ) -> Example:
        """Returns features, labels and weights. Messages or text as `y` are completions.

        The next tokens replace any other label.
        """
        tensors = self._convert_inputs(x, y if is_completion(y) else None)
        return self._run(
            self._compute_example,
            *tensors,
            convert_weights(sample_weight),
            **self._get_sampling_options(training),
        )

    __call__ = expose_signature(call)

    @disable_autograph
    def render(
        self,
        conversations: ConversationInput,
        tools: Iterable[Any] | None = None,
        *,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        **variables: Any,
    ) -> dict[str, Tensor]:
        """Returns tensors that the layer, `pack` and `generate_preprocess` take, for any template.

        Args:
            conversations: One list of messages, any iterable of such lists, or a tuple
                `(prompts, completions)`.
            tools: The JSON schemas of the tools that the model may call, as one list for all
                conversations or one list for each.
            add_generation_prompt: Whether the text ends with the header of a new reply.
            continue_final_message: Whether the text ends inside the final message, for the model
                to continue. It may also name the key to continue, such as "reasoning_content".
            **variables: More variables for the template, such as `enable_thinking`.

        Raises:
            ValueError: If a message is invalid, or the template rejects it or would drop a tool.
        """
        continued_key = _get_continued_key(continue_final_message)
        if check_flag("add_generation_prompt", add_generation_prompt) and continued_key:
            raise ValueError(
                "Received add_generation_prompt=True and continue_final_message="
                f"{continue_final_message!r}. Pass the first for a new reply, or the second to "
                "continue the final message."
            )
        variables["add_generation_prompt"] = add_generation_prompt
        return self._encoder.render(
            *parse_conversations(conversations),
            tools,
            variables,
            trained_roles=self.train_on,
            last_turn_only=self.last_turn_only,
            continued_key=continued_key,
        )

    @disable_autograph
    def generate_preprocess(
        self,
        conversations: ConversationInput,
        sequence_length: int | None = None,
        *,
        continue_final_message: bool | str = False,
    ) -> Features:
        """Returns the features of conversations that end with the generation prompt.

        With `continue_final_message` they end inside the final message instead. For tools or
        variables, pass the result of `render(..., add_generation_prompt=True)`.
        """
        continued_key = _get_continued_key(continue_final_message)
        if has_tensor_keys(conversations):
            tensors = convert_chat_tensors(conversations)
            if "role" in tensors and continued_key not in (None, "content"):
                raise ValueError(
                    f"Received continue_final_message={continued_key!r}, but tensors of roles and "
                    "contents have no such key. Pass True, or pass lists of messages."
                )
        else:
            variables = {"add_generation_prompt": not continued_key}
            tensors = self._encoder.render(
                *parse_conversations(conversations),
                None,
                variables,
                trained_roles=(),
                continued_key=continued_key,
            )
        length = generation.resolve_prompt_length(sequence_length, self.sequence_length, minimum=1)
        features = self._run(
            self._compute_prompt, tensors, length=length, is_continued=bool(continued_key)
        )
        return convert_outputs(features, conversations)

    @disable_autograph
    def pack(
        self, dataset: tf.data.Dataset, *, split_examples: bool = False, training: bool = False
    ) -> tf.data.Dataset:
        """Returns a dataset of rows that each hold several conversations.

        `dataset` has the tensors of `render`, or roles and contents, or pairs of the latter as
        prompts and completions. The rows, `split_examples` and `training` are as in
        `CausalLMPreprocessor.pack`.
        """
        element_spec = getattr(dataset, "element_spec", type(dataset).__name__)
        first = (
            element_spec[0]
            if isinstance(element_spec, tuple) and len(element_spec) == 2
            else element_spec
        )
        if not isinstance(first, Mapping) or not {"text", "role"} & first.keys():
            raise TypeError(
                f"Expected a dataset of conversations, but received {element_spec}. Create one "
                "with `tf.data.Dataset.from_tensor_slices(preprocessor.render(conversations))`."
            )

        options = self._get_sampling_options(training)

        def encode(x: ChatTensors, y: Any = None) -> Examples:
            return self._encode_examples(
                *self._convert_inputs(x, y), not split_examples, **options
            )[0]

        return self._pack_dataset(
            batch_by_bytes(dataset, is_batched=first.get("role", first.get("text")).shape.rank > 1),
            encode,
            split_examples=split_examples,
            has_prompts=True,
        )

    def _check_options(self) -> None:
        super()._check_options()
        template = self._encoder.format.template
        if not self.train_on or not all(
            isinstance(role, str) and template.get_role_format(role) for role in self.train_on
        ):
            raise ValueError(
                f"Received train_on={self.train_on}. Expected some of the roles that the chat "
                f"template renders, which are {template.roles}."
            )

    def _convert_inputs(self, x: Any, y: Any) -> tuple[ChatTensors, ChatTensors | None]:
        """Returns the tensors of the conversations, and those of completions not yet rendered."""
        x, y = parse_conversations(x, y)
        if not has_tensor_keys(x):
            rendered = self._encoder.render(
                x, y, None, {}, trained_roles=self.train_on, last_turn_only=self.last_turn_only
            )
            return rendered, None
        tensors = convert_chat_tensors(x)
        return tensors, None if y is None else convert_completion_tensors(tensors, y)

    def _encode_examples(
        self,
        x: ChatTensors,
        completions: ChatTensors | None,
        truncates: bool = True,
        **options: Any,
    ) -> tuple[Examples, Callable[[AnyTensor], AnyTensor]]:
        parts, unflatten = self._encoder.build_parts(
            [(x, completions)], self.train_on, self.last_turn_only
        )
        examples, _ = self._encoder.encode_parts(parts, **options)
        if not truncates:
            return examples, unflatten
        has_completion = completions is not None if "role" in x else flatten(x["has_completion"])[0]
        return self._truncate_examples(examples, has_completion), unflatten

    def _compute_example(
        self,
        x: ChatTensors,
        completions: ChatTensors | None,
        sample_weight: AnyTensor | None,
        **options: Any,
    ) -> Example:
        examples, unflatten = self._encode_examples(x, completions, **options)
        return self._restore_shape(unflatten, self._pad_examples(examples, sample_weight))

    def _compute_prompt(self, x: ChatTensors, length: int | None, is_continued: bool) -> Features:
        if "role" in x:
            messages, unflatten = flatten_messages(x, None)
            parts = self._encoder.format.compiled_template.render(
                messages,
                add_generation_prompt=not is_continued,
                continue_final_message=is_continued,
            )
        else:
            parts, unflatten = flatten_parts(x)
            option = "continue_final_message" if is_continued else "add_generation_prompt"
            token_types = assert_condition(
                parts.token_types,
                tf.reduce_all(x["is_continued" if is_continued else "is_prompt"]),
                f"These conversations were not rendered as prompts. Pass `{option}=True` to "
                "`render`.",
            )
            parts = parts._replace(token_types=token_types)
        prompts, _ = self._encoder.encode_parts(parts)
        side, pad_id = self.prompt_padding_side, self.prompt_padding_id
        return self._restore_shape(unflatten, self._pad_prompts(prompts, length, side, pad_id))

    def _list_hidden_ids(self) -> tuple[int, ...]:
        hidden_tokens = self._encoder.format.get_hidden_tokens()
        return tuple(sorted(map(self.tokenizer.token_to_id, hidden_tokens)))


def _get_continued_key(continue_final_message: bool | str) -> str | None:
    if isinstance(continue_final_message, str) and continue_final_message:
        return continue_final_message
    return "content" if check_flag("continue_final_message", continue_final_message) else None
