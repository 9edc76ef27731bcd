"""Features and labels for T5's pretraining objective."""

import itertools
import math
import reprlib
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from keras_tok.arguments import MAX_LENGTH, check_rate, reject_arguments
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import AnyTensor, flatten
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Example,
    NumberInput,
    Padding,
    Seed,
    SequenceLength,
    Side,
    TextInput,
)
from keras_tok.ops.core.arrays import build_ranges, take
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.tasks.padding import Selection
from keras_tok.ops.tasks.span_corruption import SpanCorrupter
from keras_tok.preprocessors.common.base import require_length
from keras_tok.preprocessors.common.documents import pack_documents
from keras_tok.preprocessors.common.encoder_decoder import (
    REJECTED_ARGUMENTS,
    EncoderDecoderPreprocessor,
)
from keras_tok.preprocessors.common.inputs import (
    convert_texts,
    convert_weights,
    parse_inputs,
)
from keras_tok.preprocessors.common.seeds import SeedGenerator, check_seed, convert_seed
from keras_tok.tokenizers.base import Tokenizer


def _check_span_length(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value < math.inf:
        raise ValueError(f"Received {name}={value!r}. Expected a number of at least 1.")
    return float(value)


@keras.saving.register_keras_serializable("keras_tok")
class SpanCorruptionPreprocessor(EncoderDecoderPreprocessor):
    """Converts texts to (features, labels, weights) for predicting spans that were removed.

    In the encoder's text a sentinel, from `<extra_id_0>` on, replaces each span. The target has
    each sentinel followed by its span. A text is first truncated so that both fit.

    Args:
        tokenizer: Any keras_tok tokenizer.
        encoder_sequence_length: The length of the encoder's rows. "auto" is 512, or the model's
            limit if that is lower. None pads to the longest row of the batch.
        decoder_sequence_length: The same for the decoder, where "auto" is at most 128.
        noise_density: The fraction of the tokens to remove.
        mean_span_length: The mean number of tokens in a span.
        seed: Makes the sequence of calls repeat from run to run.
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
    >>> pre = keras_tok.SpanCorruptionPreprocessor(tok.with_added_tokens(["<extra_id_0>"]), 4, 4)
    >>> features, labels, weights = pre("hot tea")
    >>> features["encoder_token_ids"].numpy().tolist(), labels.numpy().tolist()
    ([3, 5, 2, 0], [5, 4, 2, 0])
    """

    noise_density = Option(check_rate)
    mean_span_length = Option(_check_span_length)
    seed = Option(check_seed, read_only=True)

    @reject_arguments(**REJECTED_ARGUMENTS)
    def __init__(
        self,
        tokenizer: Tokenizer,
        encoder_sequence_length: SequenceLength = "auto",
        decoder_sequence_length: SequenceLength = "auto",
        *,
        noise_density: float = 0.15,
        mean_span_length: float = 3.0,
        seed: int | None = None,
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
        self.noise_density, self.mean_span_length, self.seed = noise_density, mean_span_length, seed
        self._seeds = SeedGenerator(self.seed)
        self._check_options()

    def call(
        self,
        x: TextInput,
        y: NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        *,
        seed: Seed | None = None,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> Example:
        """Returns features, labels and weights. The spans replace any label.

        With a `seed` of one or two integers, the result is a pure function of the arguments. A
        NumPy generator as `seed` supplies two.
        """
        texts = convert_texts(parse_inputs(x).sequences)
        if len(texts) != 1:
            raise ValueError(
                f"Expected one text, but received the pair {reprlib.repr(x)}. Pass a batch as a "
                "list of strings."
            )
        return self._run(
            self._compute_example,
            *(texts[0], convert_weights(sample_weight), convert_seed(seed)),
            **self._get_encode_options(special_tokens_in_strings, training),
        )

    __call__ = expose_signature(call)

    @disable_autograph
    def pack(self, dataset: tf.data.Dataset, *, training: bool = False) -> tf.data.Dataset:
        """Returns a dataset of corrupted rows of the two sequence lengths, which hold every token.

        Documents are joined with the end token, and split into the longest texts whose source and
        target both fit. Each epoch draws new spans.

        Args:
            dataset: Strings, or each document's ids from `tokenizer`, batched or not.
            training: Whether a tokenizer with `sampling_alpha` samples.
        """

        def build_examples(rows: Encoding, seed: tf.Tensor) -> Example:
            return self._cast_integers(self._corrupt_rows(rows, seed, None, is_fixed=True))

        return pack_documents(
            dataset,
            self.tokenizer,
            build_examples,
            token_budget=self._require_token_budget("pack"),
            seed=self.seed,
            **self._get_encode_options(None, training),
        )

    def _require_token_budget(self, method: str) -> int:
        for name in ("encoder_sequence_length", "decoder_sequence_length"):
            require_length(method, name, getattr(self, name))
        return self._compute_max_text_length()

    def _check_options(self) -> None:
        super()._check_options()
        if not 0 < self.noise_density <= self.mean_span_length / (self.mean_span_length + 1):
            raise ValueError(
                f"Received noise_density={self.noise_density}. Expected more than 0, and at most "
                "mean_span_length / (mean_span_length + 1), which leaves a token between spans."
            )
        if (max_length := self._compute_max_text_length()) < 2:
            raise ValueError(
                f"encoder_sequence_length={self.encoder_sequence_length} and "
                f"decoder_sequence_length={self.decoder_sequence_length} allow "
                f"{max(max_length, 0)} input tokens, but span corruption requires at least 2. "
                "Increase both."
            )

    def _build_corrupter(self) -> SpanCorrupter:
        ids = self.tokenizer._spec.vocabulary.special_ids
        names = (f"<extra_id_{index}>" for index in itertools.count())
        sentinels = [ids[name] for name in itertools.takewhile(ids.__contains__, names)]
        if not sentinels:
            raise ValueError(
                "SpanCorruptionPreprocessor needs sentinels, but the tokenizer has none. Add them: "
                "`tokenizer.with_added_tokens([f'<extra_id_{i}>' for i in range(100)])`."
            )
        return SpanCorrupter(sentinels, self.noise_density, self.mean_span_length)

    def _compute_max_text_length(self) -> int:
        budgets = (MAX_LENGTH if n is None else n for n in self._compute_token_budgets())
        return self._build_corrupter().compute_max_text_length(*budgets)

    def _compute_example(
        self,
        text: AnyTensor,
        weights: AnyTensor | None,
        seed: tf.Tensor | None,
        **options: Any,
    ) -> Example:
        rows, unflatten = flatten(text)
        max_length = self._compute_max_text_length()
        encoding, (tokens,) = self._encode([rows], limit=max_length, **options)
        tokens = tokens.truncate(max_length, self.truncation_side)
        indices, row_splits = build_ranges(tokens.starts, tokens.starts + tokens.counts)
        ids = take(encoding.ids, indices)
        seed = self._seeds.generate_seed(ids) if seed is None else seed
        example = self._corrupt_rows(Encoding(ids, row_splits), seed, weights)
        return self._restore_shape(unflatten, example)

    def _corrupt_rows(
        self, rows: Encoding, seed: tf.Tensor, weights: AnyTensor | None, is_fixed: bool = False
    ) -> Example:
        corrupted = self._build_corrupter()(rows, seed)
        sources, targets = Selection.from_row_splits(corrupted.row_splits).split(2)
        return self._build_example(corrupted.ids, sources, targets, weights, is_fixed)
