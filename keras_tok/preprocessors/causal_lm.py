"""Features and labels for a model that predicts the next token, and prompts for it."""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from keras_tok.arguments import check_choice, check_flag, check_integer, reject_arguments
from keras_tok.formats import format_1
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import AnyTensor, convert_outputs, convert_to_text, flatten, is_text
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Example,
    Features,
    NumberInput,
    Padding,
    SequenceLength,
    Side,
    TextInput,
)
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.batching import batch_by_bytes
from keras_tok.ops.tasks.padding import count_special_tokens
from keras_tok.ops.tasks.truncation import Examples
from keras_tok.preprocessors.common import generation
from keras_tok.preprocessors.common.base import NO_EXTRA_FEATURES_ADVICE, SIDES
from keras_tok.preprocessors.common.documents import batch_documents, encode_documents, is_text_spec
from keras_tok.preprocessors.common.inputs import (
    Texts,
    convert_texts,
    convert_weights,
    flatten_texts,
    parse_inputs,
)
from keras_tok.preprocessors.common.next_token import (
    NextTokenPreprocessor,
    add_special_tokens,
    build_text_template,
)
from keras_tok.spec import TemplateItem
from keras_tok.tokenizers.base import Tokenizer


@keras.saving.register_keras_serializable("keras_tok")
class CausalLMPreprocessor(NextTokenPreprocessor):
    """Converts texts to (features, the next id at each position, weights).

    Given prompts and completions, as `pre((prompts, completions))` or `pre(prompts, completions)`,
    only the completion and the end token have weight.

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 1024, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        add_start_token: Whether a text starts with the start token. By default it starts as the
            tokenizer's template does: with `<s>` for Mistral, with nothing for GPT-2.
        add_end_token: Whether a text ends with the end token. One that is truncated never does.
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

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hot", "tea"])
    >>> features, labels, weights = keras_tok.CausalLMPreprocessor(tok, 4)("hot tea")
    >>> features["token_ids"].numpy().tolist(), labels.numpy().tolist(), weights.numpy().tolist()
    ([2, 4, 5, 3], [4, 5, 3, 0], [1.0, 1.0, 1.0, 0.0])
    """

    prompt_padding_side = Option(check_choice, choices=(*SIDES, None))
    prompt_padding_id = Option(check_integer, minimum=0, optional=True)
    add_start_token = Option(check_flag, optional=True)
    add_end_token = Option(check_flag)

    @reject_arguments(extra_features=NO_EXTRA_FEATURES_ADVICE)
    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: SequenceLength = "auto",
        *,
        add_start_token: bool | None = None,
        add_end_token: bool = True,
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
        self.add_start_token, self.add_end_token = add_start_token, add_end_token
        self._check_options()

    @property
    def stop_token_ids(self) -> list[int]:
        """The ids that end a text: the end token, and those of generation_config.json."""
        ids = (self.tokenizer.end_token_id, *self.tokenizer._spec.stop_token_ids)
        return list(dict.fromkeys(token_id for token_id in ids if token_id is not None))

    def call(
        self,
        x: TextInput,
        y: TextInput | NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        *,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> Example:
        """Returns features, labels and weights. Text as `y` holds completions.

        The next tokens replace any other label.
        """
        inputs = parse_inputs(x, y, is_second=is_text)
        if is_text(inputs.y):
            raise ValueError(
                f"Received a pair of texts and y={reprlib.repr(y)}. Expected only prompts and "
                "completions."
            )
        return self._run(
            self._compute_example,
            convert_texts(inputs.sequences),
            convert_weights(sample_weight),
            **self._get_encode_options(special_tokens_in_strings, training),
        )

    __call__ = expose_signature(call)

    @disable_autograph
    def generate_preprocess(
        self,
        prompts: TextInput,
        sequence_length: int | None = None,
        *,
        special_tokens_in_strings: bool | None = None,
    ) -> Features:
        """Returns the features of prompts, with no end token.

        A prompt that fills the row keeps its start token and its end, and leaves a quarter of the
        row free. The length is the layer's own unless `sequence_length` is passed.
        """
        minimum_length = max(count_special_tokens(self._get_prompt_template()), 1)
        features = self._run(
            self._compute_prompt,
            convert_to_text(prompts),
            length=generation.resolve_prompt_length(
                sequence_length, self.sequence_length, minimum_length
            ),
            **self._get_encode_options(special_tokens_in_strings),
        )
        return convert_outputs(features, prompts)

    @disable_autograph
    def pack(
        self,
        dataset: tf.data.Dataset,
        *,
        split_examples: bool | None = None,
        training: bool = False,
    ) -> tf.data.Dataset:
        """Returns a dataset of rows that each hold several texts, or prompts with completions.

        In each row `segment_ids` count the examples, and `position_ids` restart with each. An
        example's last token has weight 0, as what follows it is another example.

        Args:
            dataset: Strings, each document's ids from `tokenizer`, or `(prompt, completion)` pairs
                of strings, batched or not.
            split_examples: Whether an example may continue in the next row, so that only the last
                row is padded. By default plain texts do, and prompts with completions do not.
            training: Whether a tokenizer with `sampling_alpha` samples.
        """
        options = self._get_encode_options(None, training)
        spec: Any = getattr(dataset, "element_spec", None)
        has_prompts = isinstance(spec, tuple) and len(spec) == 2 and all(map(is_text_spec, spec))
        split_examples = not has_prompts if split_examples is None else split_examples

        def encode_texts(batch: AnyTensor) -> Examples:
            return self._build_text_examples(encode_documents(self.tokenizer, batch, **options))

        def encode_pairs(*texts: tf.Tensor) -> Examples:
            examples = self._encode_examples(flatten_texts(texts)[0], **options)
            return (
                examples
                if split_examples
                else self._truncate_examples(examples, has_completion=True)
            )

        encode: Callable[..., Examples] = encode_texts
        if has_prompts:
            batches = batch_by_bytes(dataset, is_batched=spec[0].shape.rank != 0)
            encode = encode_pairs
        else:
            batches = batch_documents(dataset, options, alternative="of (prompt, completion), ")
        return self._pack_dataset(
            batches, encode, split_examples=split_examples, has_prompts=has_prompts
        )

    @classmethod
    def _create_from_config(cls, arguments: dict[str, Any], version: int) -> Self:
        layer = super()._create_from_config(arguments, version)
        if version == 1:
            format_1.restore_prompt_padding(layer)
        return layer

    def _check_options(self) -> None:
        super()._check_options()
        self._get_input_template()

    def _get_input_template(self) -> Sequence[TemplateItem]:
        return build_text_template(self.tokenizer, self.add_start_token, self.add_end_token)

    def _get_prompt_template(self) -> Sequence[TemplateItem]:
        return build_text_template(self.tokenizer, self.add_start_token, add_end_token=False)

    def _encode_examples(
        self, rows: Sequence[tf.Tensor], limit: int | None = None, **options: Any
    ) -> Examples:
        """Tokenizes texts, or prompts with completions, with their start and end tokens."""
        if len(rows) == 1:
            return self._build_text_examples(self._encode(rows, limit=limit, **options)[0])
        encoding, is_trained = self.tokenizer._pipeline.encode_continued(*rows, **options)
        return add_special_tokens(encoding, is_trained, self._get_input_template())

    def _build_text_examples(self, texts: Encoding) -> Examples:
        is_trained = tf.ones_like(texts.ids, tf.bool)
        return add_special_tokens(texts, is_trained, self._get_input_template(), trains_start=True)

    def _compute_example(self, texts: Texts, weights: AnyTensor | None, **options: Any) -> Example:
        rows, unflatten = flatten_texts(texts)
        # The label of the last position is one token past the row.
        limit = None if self.sequence_length is None else self.sequence_length + 1
        examples = self._encode_examples(rows, limit, **options)
        if len(rows) == 2:
            examples = self._truncate_examples(examples, has_completion=True)
        return self._restore_shape(unflatten, self._pad_examples(examples, weights))

    def _compute_prompt(self, prompts: AnyTensor, length: int | None, **options: Any) -> Features:
        rows, unflatten = flatten(prompts)
        encoding, _ = self._encode([rows], **options)
        is_trained = tf.zeros_like(encoding.ids, tf.bool)
        examples = add_special_tokens(encoding, is_trained, self._get_prompt_template())
        side, pad_id = self.prompt_padding_side, self.prompt_padding_id
        return self._restore_shape(unflatten, self._pad_prompts(examples, length, side, pad_id))
