"""Features and labels for translation, summarization and other sequence-to-sequence tasks."""

import reprlib
from collections.abc import Iterable
from typing import Any

import keras

from keras_tok.arguments import reject_arguments
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import AnyTensor
from keras_tok.layers.types import Example, NumberInput, Padding, SequenceLength, Side, TextInput
from keras_tok.preprocessors.common.base import resolve_length
from keras_tok.preprocessors.common.encoder_decoder import (
    REJECTED_ARGUMENTS,
    EncoderDecoderPreprocessor,
    convert_dict_to_pair,
)
from keras_tok.preprocessors.common.inputs import (
    Texts,
    convert_texts,
    convert_weights,
    flatten_texts,
    parse_pairs,
)
from keras_tok.preprocessors.common.options import check_tokenizer
from keras_tok.tokenizers.base import Tokenizer


@keras.saving.register_keras_serializable("keras_tok")
class Seq2SeqPreprocessor(EncoderDecoderPreprocessor):
    """Converts (source, target) to (features, the target's ids, weights).

    The features are `encoder_token_ids`, `encoder_padding_mask`, `decoder_token_ids` and
    `decoder_padding_mask`. Both texts keep their special tokens when they are truncated.

    Args:
        tokenizer: Any keras_tok tokenizer.
        encoder_sequence_length: The length of the encoder's rows. "auto" is 512, or the model's
            limit if that is lower. None pads to the longest row of the batch.
        decoder_sequence_length: The same for the decoder, where "auto" is at most 128.
        target_tokenizer: The tokenizer of the targets, if they have a vocabulary of their own. The
            decoder's special tokens, padding and default length then follow it.
        decoder_start_token_id: The decoder's first input. None follows the model's config.json, or
            else is the start token, or else the pad token.
        padding: "max_length" pads rows to the sequence length. "longest" pads them to the longest
            row of the batch, and the sequence length only truncates.
        pad_to_multiple_of: Rounds the padded length up to a multiple, at most the sequence length.
        padding_side: The encoder's: "right" or "left". None follows the model's files.
        truncation_side: The side that loses tokens, with the same values.
        features: The names of the features to return. None selects the defaults.
        dtype: "int32" or "int64", for integer features and labels.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "</s>", "hot", "tea"])
    >>> features, labels, weights = keras_tok.Seq2SeqPreprocessor(tok, 3, 4)("tea", "hot tea")
    >>> features["decoder_token_ids"].numpy().tolist(), labels.numpy().tolist()
    ([0, 3, 4, 0], [3, 4, 2, 0])
    """

    target_tokenizer = Option(check_tokenizer, read_only=True, optional=True)

    @reject_arguments(**REJECTED_ARGUMENTS)
    def __init__(
        self,
        tokenizer: Tokenizer,
        encoder_sequence_length: SequenceLength = "auto",
        decoder_sequence_length: SequenceLength = "auto",
        *,
        target_tokenizer: Tokenizer | None = None,
        decoder_start_token_id: int | None = None,
        padding: Padding = "max_length",
        pad_to_multiple_of: int | None = None,
        padding_side: Side | None = None,
        truncation_side: Side | None = None,
        features: Iterable[str] | None = None,
        dtype: str | None = None,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        if isinstance(target_tokenizer, Tokenizer):
            decoder_sequence_length = resolve_length(
                target_tokenizer, decoder_sequence_length, self._default_sequence_length
            )
        super().__init__(
            tokenizer,
            encoder_sequence_length,
            decoder_sequence_length,
            decoder_start_token_id=decoder_start_token_id,
            padding=padding,
            pad_to_multiple_of=pad_to_multiple_of,
            padding_side=padding_side,
            truncation_side=truncation_side,
            features=features,
            dtype=dtype,
            name=name,
            trainable=trainable,
        )
        self.target_tokenizer = target_tokenizer
        self._check_options()

    def call(
        self,
        x: TextInput,
        y: TextInput | None = None,
        sample_weight: NumberInput | None = None,
        *,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> Example:
        """Returns features, labels and weights.

        It takes `(sources, targets)`, the targets as `y`, or keras-hub's dict of the two.
        """
        inputs = parse_pairs(convert_dict_to_pair(x), y)
        if inputs.y is not None:
            raise ValueError(
                f"Received a pair and y={reprlib.repr(y)}. The targets are the labels, so leave "
                "`y` out."
            )
        return self._run(
            self._compute_example,
            convert_texts(inputs.sequences),
            convert_weights(sample_weight),
            **self._get_encode_options(special_tokens_in_strings, training),
        )

    __call__ = expose_signature(call)

    @property
    def _output_tokenizer(self) -> Tokenizer:
        return self.tokenizer if self.target_tokenizer is None else self.target_tokenizer

    def _compute_example(self, texts: Texts, weights: AnyTensor | None, **options: Any) -> Example:
        rows, unflatten = flatten_texts(texts)
        lengths = self.encoder_sequence_length, self.decoder_sequence_length
        limit = None if None in lengths else max(lengths)
        ids, (sources, targets) = self._encode_pairs(rows, limit=limit, **options)
        return self._restore_shape(unflatten, self._build_example(ids, sources, targets, weights))
