"""Features and labels for tagging words, and each word's label from token predictions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_tok.arguments import check_flag, check_integer
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import (
    AnyTensor,
    convert_outputs,
    convert_to_integers,
    convert_to_tensor,
    convert_to_text,
    flatten,
    flatten_rows,
)
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Example,
    Features,
    IntegerOutput,
    NumberInput,
    Padding,
    SequenceLength,
    Side,
    TextInput,
)
from keras_tok.ops.core.arrays import (
    build_ragged,
    compute_row_splits,
    find_indices,
    is_run_start,
    repeat,
    scatter,
    take,
)
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.ops.tasks.padding import Selection
from keras_tok.preprocessors.common.base import (
    TEXT_FEATURES,
    Preprocessor,
    get_offset_unit,
)
from keras_tok.preprocessors.common.inputs import (
    convert_weights,
    flatten_matching,
    read_features,
)
from keras_tok.tokenizers.base import Tokenizer


def _check_labels(name: str, labels: Sequence[int] | None) -> tuple[int, ...]:
    return tuple(
        check_integer(name, label, minimum=0) for label in (() if labels is None else labels)
    )


@keras.saving.register_keras_serializable("keras_tok")
class TokenClassificationPreprocessor(Preprocessor):
    """Converts words and a label for each to (features, a label for each token, weights).

    Beside the default features there are `word_ids`, and each sentence's `word_count`. A token with
    no label, or with a negative one, has the label 0 and the weight 0.

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 512, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        label_all_tokens: Whether all of a word's tokens get its label, or only the first.
        continuation_labels: With `label_all_tokens`, the label that a word's later tokens get, by
            the label of the word. It turns B-PER into I-PER.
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

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "tea", "##s"])
    >>> pre = keras_tok.TokenClassificationPreprocessor(tok, 5)
    >>> features, labels, weights = pre([["teas", "tea"]], [[7, 8]])
    >>> labels.numpy().tolist(), weights.numpy().tolist()
    ([[0, 7, 0, 8, 0]], [[0.0, 1.0, 0.0, 1.0, 0.0]])
    >>> pre.word_predictions(features, labels)
    [[7, 8]]
    """

    label_all_tokens = Option(check_flag)
    continuation_labels = Option(_check_labels)

    _task_features = ("word_ids", "word_count")
    _chunk_advice = "it takes words, which it tokenizes one by one"
    _available_features = (*TEXT_FEATURES, "word_count")

    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: SequenceLength = "auto",
        *,
        label_all_tokens: bool = False,
        continuation_labels: Sequence[int] | None = None,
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
        self.label_all_tokens, self.continuation_labels = label_all_tokens, continuation_labels
        self._check_options()

    def _check_options(self) -> None:
        super()._check_options()
        if self.continuation_labels and not self.label_all_tokens:
            raise ValueError(
                f"Received continuation_labels={self.continuation_labels}, but only the first "
                "token of a word gets a label. Set `label_all_tokens=True` too."
            )

    def call(
        self,
        x: TextInput,
        y: NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        *,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> Features | Example:
        """Returns the features, or with `y` a tuple of them, the tokens' labels and weights.

        The last axis of `x` holds words. `sample_weight` is for each sentence or each word.
        """
        if y is None and sample_weight is not None:
            raise ValueError("Received `sample_weight` with y=None. Pass the labels as `y`.")
        labels = None if y is None else convert_to_integers(y, "labels")
        return self._run(
            self._compute_example,
            *(convert_to_text(x), labels, convert_weights(sample_weight)),
            **self._get_encode_options(special_tokens_in_strings, training),
        )

    __call__ = expose_signature(call)

    @disable_autograph
    def word_predictions(
        self, features: Mapping[str, Any], predictions: NumberInput
    ) -> IntegerOutput:
        """Returns the label of each word, read at its first token from labels or from logits.

        A word that has no token in the row, because it is blank or was truncated, gets -1.
        """
        word_ids, counts = read_features(features, "word_ids", "word_count")
        return convert_outputs(
            self._run(_select_word_predictions, word_ids, counts, convert_to_tensor(predictions))
        )

    def _compute_example(
        self,
        words: AnyTensor,
        labels: AnyTensor | None,
        weights: AnyTensor | None,
        **options: Any,
    ) -> Any:
        if words.shape.rank == 0:
            raise ValueError(
                "Expected the words of a sentence, but received one string. Split it first, as "
                "with `text.split()` or `tf.strings.split`."
            )
        sentences, unflatten = flatten_rows(words)
        names = self.feature_names
        encoding = self.tokenizer._pipeline.encode_words(
            sentences, unit=get_offset_unit(names), **options
        )
        tokens = Selection.from_row_splits(encoding.row_splits).truncate(
            self._compute_token_budget(1), self.truncation_side
        )
        batch, counts = self._pad_texts([tokens]), tf.cast(sentences.row_lengths(), tf.int32)
        features = self._select_features(
            self._build_features(batch, encoding, names) | {"word_count": counts}
        )
        if labels is None:
            return self._restore_shape(unflatten, features)

        # For each token, the index of its word in the whole batch.
        first_words = tf.cast(sentences.row_splits, tf.int32)
        token_words = repeat(first_words[:-1], encoding.row_splits) + encoding.word_ids
        word_labels = tf.cast(flatten_matching(labels, "labels", words, "words"), tf.int32)
        token_labels = self._compute_token_labels(
            take(word_labels, token_words), is_run_start(token_words)
        )
        token_weights = tf.cast(token_labels >= 0, tf.float32)
        if weights is not None:
            token_weights *= take(_expand_word_weights(weights, words), token_words)
        example = (
            features,
            batch.gather_values(tf.maximum(token_labels, 0), 0),
            batch.gather_values(token_weights, 0),
        )
        return self._restore_shape(unflatten, example)

    def _compute_token_labels(self, labels: tf.Tensor, is_first: tf.Tensor) -> tf.Tensor:
        """Labels tokens, with -1 for none. By default [7, 7, 8], [T, F, T] -> [7, -1, 8]"""
        if not self.label_all_tokens:
            return tf.where(is_first, labels, -1)
        if not self.continuation_labels:
            return labels
        count, highest = len(self.continuation_labels), tf.reduce_max(labels)
        labels = assert_condition(
            labels,
            highest < count,
            *("Received the label ", highest),
            f", but `continuation_labels` has {count} items. Pass one for every label.",
        )
        continued = take(tf.constant(self.continuation_labels), tf.maximum(labels, 0))
        return tf.where(is_first | (labels < 0), labels, continued)


def _expand_word_weights(weights: AnyTensor, words: AnyTensor) -> tf.Tensor:
    """Returns a weight for each word, in one axis, from per-word or per-sentence weights."""
    if weights.shape.rank == words.shape.rank:
        return flatten_matching(weights, "weights", words, "words")
    lengths = flatten_rows(words)[0].row_lengths()
    return tf.repeat(flatten_matching(weights, "weights", lengths, "sentences"), lengths)


def _select_word_predictions(
    word_ids: AnyTensor, counts: AnyTensor, predictions: AnyTensor
) -> AnyTensor:
    """Reads first tokens: word ids [[-1, 0, 0, 1]], counts [3], [[0, 7, 9, 8]] -> [[7, 8, -1]]"""
    if predictions.shape.rank > word_ids.shape.rank:
        predictions = tf.ragged.map_flat_values(tf.argmax, predictions, axis=-1)
    token_labels = tf.cast(
        flatten_matching(predictions, "predictions", word_ids, "tokens"), tf.int32
    )
    rows, unflatten = flatten_rows(tf.cast(word_ids, tf.int32))
    row_splits = compute_row_splits(tf.cast(flatten(counts)[0], tf.int32))
    tokens = find_indices(rows.values >= 0)
    token_words = take(take(row_splits, rows.value_rowids()) + rows.values, tokens)
    word_starts = find_indices(is_run_start(token_words))
    labels = take(token_labels, take(tokens, word_starts))
    return unflatten(
        build_ragged(
            scatter(labels, take(token_words, word_starts), row_splits[-1], -1), row_splits
        )
    )
