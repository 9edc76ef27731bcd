"""Features for classifying texts and pairs of texts."""

from collections.abc import Iterable
from typing import Any

import keras

from keras_tok.arguments import check_choice
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.types import (
    Features,
    LabeledFeatures,
    NumberInput,
    Padding,
    SequenceLength,
    Side,
    TextInput,
)
from keras_tok.ops.tasks.padding import TRUNCATION_STRATEGIES
from keras_tok.preprocessors.common.base import Preprocessor
from keras_tok.preprocessors.common.inputs import (
    CallInputs,
    Texts,
    convert_texts,
    flatten_texts,
    parse_inputs,
    parse_pairs,
)
from keras_tok.tokenizers.base import Tokenizer


@keras.saving.register_keras_serializable("keras_tok")
class TextPreprocessor(Preprocessor):
    """Converts texts to features such as `token_ids` and `padding_mask`. Labels pass through.

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 512, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        truncate: Which text of a pair loses tokens: "longest_first", "only_first", "only_second",
            "round_robin" or "waterfall".
        padding: "max_length" pads rows to the sequence length. "longest" pads them to the longest
            row of the batch, and the sequence length only truncates.
        pad_to_multiple_of: Rounds the padded length up to a multiple, at most the sequence length.
        padding_side: "right" or "left". None follows the model's files, or else is "right".
        truncation_side: The side that loses tokens, with the same values.
        extra_features: More features: any of "offsets", "word_ids" and "text_ids".
        features: The names of the features to return. None selects the defaults.
        dtype: "int32" or "int64", for integer features and labels.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hot", "tea"])
    >>> keras_tok.TextPreprocessor(tok, 5)("hot tea")["token_ids"].numpy().tolist()
    [2, 4, 5, 3, 0]
    """

    truncate = Option(check_choice, choices=TRUNCATION_STRATEGIES)

    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: SequenceLength = "auto",
        *,
        truncate: str = "longest_first",
        padding: Padding = "max_length",
        pad_to_multiple_of: int | None = None,
        padding_side: Side | None = None,
        truncation_side: Side | None = None,
        extra_features: Iterable[str] = (),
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
            extra_features=extra_features,
            features=features,
            dtype=dtype,
            name=name,
            trainable=trainable,
        )
        self.truncate = truncate
        self._check_options()

    def call(
        self,
        x: TextInput,
        y: NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        *,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> LabeledFeatures:
        """Returns the features, or a tuple of them and the labels and weights that were passed."""
        inputs = parse_inputs(x, y=y, sample_weight=sample_weight)
        return self._preprocess(
            inputs, self._get_encode_options(special_tokens_in_strings, training)
        )

    __call__ = expose_signature(call)

    def _preprocess(self, inputs: CallInputs, options: dict[str, Any]) -> LabeledFeatures:
        features = self._run(self._compute_features, convert_texts(inputs.sequences), **options)
        return keras.utils.pack_x_y_sample_weight(features, inputs.y, inputs.sample_weight)

    def _compute_features(self, texts: Texts, **options: Any) -> Features:
        rows, unflatten = flatten_texts(texts)
        names = self.feature_names
        features = self._build_text_features(rows, names, self.truncate, **options)
        return self._restore_shape(unflatten, features)


@keras.saving.register_keras_serializable("keras_tok")
class PairPreprocessor(TextPreprocessor):
    """Like `TextPreprocessor`, for two texts. `pre((a, b), y)` and `pre(a, b, y)` are the same.

    A list of `(a, b)` tuples is a batch of pairs. If one text has fewer axes it is repeated, as a
    question is for each of its choices.

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 512, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        truncate: Which text of a pair loses tokens: "longest_first", "only_first", "only_second",
            "round_robin" or "waterfall".
        padding: "max_length" pads rows to the sequence length. "longest" pads them to the longest
            row of the batch, and the sequence length only truncates.
        pad_to_multiple_of: Rounds the padded length up to a multiple, at most the sequence length.
        padding_side: "right" or "left". None follows the model's files, or else is "right".
        truncation_side: The side that loses tokens, with the same values.
        extra_features: More features: any of "offsets", "word_ids" and "text_ids".
        features: The names of the features to return. None selects the defaults.
        dtype: "int32" or "int64", for integer features and labels.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hot", "tea"])
    >>> features = keras_tok.PairPreprocessor(tok, 7)(("hot", "hot tea"))
    >>> features["token_ids"].numpy().tolist(), features["segment_ids"].numpy().tolist()
    ([2, 4, 3, 4, 5, 3, 0], [0, 0, 0, 1, 1, 1, 0])
    """

    _minimum_text_count = 2

    def call(  # type: ignore[override]
        self,
        x: TextInput,
        *rest: TextInput | NumberInput,
        y: NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> LabeledFeatures:
        """Returns the features, or a tuple of them and the labels and weights that were passed."""
        inputs = parse_pairs(x, *rest, y=y, sample_weight=sample_weight)
        return self._preprocess(
            inputs, self._get_encode_options(special_tokens_in_strings, training)
        )

    __call__ = expose_signature(call)
