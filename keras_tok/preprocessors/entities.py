"""Converts a token classifier's logits to labelled spans of the text."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, Self

import keras
import tensorflow as tf

from keras_tok.arguments import check_flag
from keras_tok.layers.base import TextLayer, expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import (
    AnyTensor,
    convert_outputs,
    convert_to_tensor,
    convert_to_text,
    flatten,
    flatten_rows,
)
from keras_tok.layers.types import NumberInput, Tensor, TextInput, TextOutput
from keras_tok.ops.character_index import CharacterIndex
from keras_tok.ops.core.arrays import build_ragged, compute_row_lengths, select, take
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.ops.core.text import replace_invalid_utf8
from keras_tok.ops.tasks import entities as entity_ops
from keras_tok.preprocessors.common.base import OFFSET_FEATURES
from keras_tok.preprocessors.common.inputs import flatten_matching, read_features
from keras_tok.preprocessors.common.options import check_feature_dtype


def _check_label(name: str, label: Any) -> str:
    if not isinstance(label, str) or not label:
        raise ValueError(f"Received {label!r} for `{name}`. Expected a non-empty string.")
    return str(label)


def _check_label_names(name: str, value: Any) -> tuple[str, ...]:
    labels = value
    if isinstance(value, Mapping):
        labels_by_id = {str(label_id): label for label_id, label in value.items()}  # As in JSON.
        labels = [labels_by_id.get(str(label_id)) for label_id in range(len(value))]
        labels = None if None in labels else labels
    is_sequence = isinstance(labels, Iterable) and not isinstance(labels, str | bytes | Set)
    if not is_sequence or not (labels := list(labels)):
        raise ValueError(
            f"Received {name}={value!r}. Expected a name for each logit: a list, or a dict from "
            "the ids 0, 1, ... to names, such as a model's `id2label`."
        )
    return tuple(_check_label(name, label) for label in labels)


@keras.saving.register_keras_serializable("keras_tok")
class EntityDecoder(TextLayer):
    """Converts a token classifier's logits to entities, which are labelled spans of the text.

    A word gets the best label of its first token. Adjacent words of one type form an entity, and
    a B- label begins a new one.

    Args:
        label_names: The name of each logit, as a list or as a dict like a model's `id2label`. A
            name is plain, such as "PER", or has a prefix of the BIO, BIOES or BILOU scheme.
        outside_label: The name of the label for words outside any entity.
        dtype: "int32" or "int64", for `start`, `end` and `lengths`.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "[CLS]", "[SEP]", "in", "New", "York"])
    >>> pre = keras_tok.TextPreprocessor(tok, None, extra_features=["offsets", "word_ids"])
    >>> decoder = keras_tok.EntityDecoder(["O", "B-LOC", "I-LOC"])
    >>> logits = [[9, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 9], [9, 0, 0]]
    >>> entities = decoder("in New York", pre("in New York"), logits)
    >>> entities["text"], entities["label"], entities["start"], entities["end"]
    (['New York'], ['LOC'], [3], [11])
    """

    label_names = Option(_check_label_names)
    outside_label = Option(_check_label)

    def __init__(
        self,
        label_names: Iterable[str] | Mapping[int, str] | Mapping[str, str],
        *,
        outside_label: str = "O",
        dtype: str | None = None,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(dtype=check_feature_dtype(dtype), name=name, trainable=trainable)
        self.label_names, self.outside_label = label_names, outside_label
        self._check_options()

    def call(
        self,
        texts: TextInput,
        features: Mapping[str, Any],
        logits: NumberInput,
        *,
        return_lengths: bool = False,
    ) -> dict[str, TextOutput | Tensor]:
        """Returns the `text`, `start`, `end`, `label` and `score` of each text's entities, ragged.

        An entity's text is `text[start:end]`, its label has no prefix, and its score is the mean
        probability of its words' labels.

        Args:
            texts: The strings that the features were computed from. With the features of
                `TokenClassificationPreprocessor`, either its words, which are then joined by
                spaces, or the strings that `tf.strings.split` divided into these words.
            features: Those of `TokenClassificationPreprocessor`, or of `TextPreprocessor` with
                `extra_features=["offsets", "word_ids"]`.
            logits: The model's output, with a value for each token and label.
            return_lengths: Whether to return padded, dense tensors and the number of entities of
                each text as `lengths`, as a server needs.
        """
        return self._run(
            self._decode_entities,
            *(convert_to_text(texts), _read_word_features(features), convert_to_tensor(logits)),
            return_lengths=check_flag("return_lengths", return_lengths),
        )

    __call__ = expose_signature(call)

    @classmethod
    def _create_from_config(cls, arguments: dict[str, Any], version: int) -> Self:
        return cls(**arguments)

    def _check_options(self) -> None:
        labels = zip(self.label_names, entity_ops.parse_labels(self.label_names), strict=True)
        plain_names = [name for name, label in labels if name == label.entity_type]
        # The default may be absent: labels such as parts of speech cover every word.
        if self.outside_label not in ("O", *plain_names):
            raise ValueError(
                f"Received outside_label={self.outside_label!r}. Expected one of the "
                f"`label_names` that have no prefix: {plain_names}."
            )

    def _convert_outputs(self, outputs: Any, inputs: tuple[Any, ...]) -> Any:
        return convert_outputs(outputs, inputs, is_ragged="lengths" not in outputs)

    def _decode_entities(
        self,
        texts: AnyTensor,
        features: dict[str, AnyTensor],
        logits: AnyTensor,
        return_lengths: bool,
    ) -> dict[str, AnyTensor]:
        index, words, unflatten = _locate_words(texts, features)
        words = entity_ops.strip_words(index, words)
        token_logits = self._flatten_logits(logits, features["word_ids"])
        entities = entity_ops.group_entities(
            words,
            tf.cast(tf.gather(token_logits, words.first_tokens), tf.float32),
            entity_ops.parse_labels(self.label_names),
            self.outside_label,
        )
        shifts = take(index.row_starts, entities.rows)
        columns = {
            "text": index.get_substrings(entities.starts, entities.ends),
            "start": entities.starts - shifts,
            "end": entities.ends - shifts,
            "label": entities.entity_types,
            "score": entities.scores,
        }
        row_splits = tf.searchsorted(entities.rows, tf.range(tf.size(index.row_starts)))
        outputs = {name: build_ragged(column, row_splits) for name, column in columns.items()}
        if return_lengths:
            outputs = {name: column.to_tensor() for name, column in outputs.items()}
            outputs["lengths"] = compute_row_lengths(row_splits)
        return tf.nest.map_structure(unflatten, self._cast_integers(outputs))

    def _flatten_logits(self, logits: AnyTensor, word_ids: AnyTensor) -> tf.Tensor:
        """Returns a row of logits for each token: shape (2, 8, 3) -> shape (16, 3)"""
        if logits.shape.rank != word_ids.shape.rank + 1:
            raise ValueError(
                f"Received `logits` with {logits.shape.rank} axes and `word_ids` with "
                f"{word_ids.shape.rank}. Expected one more axis in `logits`, for the labels. Pass "
                "the model's output, not its argmax."
            )
        rows, unflatten = flatten_rows(logits)
        widths = flatten_matching(
            unflatten(rows.row_lengths()), "rows of logits", word_ids, "tokens"
        )
        label_count = len(self.label_names)
        values = assert_condition(
            rows.values,
            tf.reduce_all(tf.equal(widths, label_count)),
            *("Received ", tf.reduce_max(widths), " logits for a token, but `label_names` has "),
            f"{label_count} items. Pass a name for each logit.",
        )
        return tf.reshape(values, [-1, label_count])


def _read_word_features(features: Any) -> dict[str, AnyTensor]:
    """Returns the features that locate words. `word_count` marks those of pre-split words."""
    is_mapping = isinstance(features, Mapping)
    is_pre_split = is_mapping and "word_count" in features
    names = ("word_ids", "word_count") if is_pre_split else ("word_ids", *OFFSET_FEATURES)
    if is_mapping and not all(name in features for name in names):
        raise ValueError(
            f"Received the features {list(features)}. Expected `word_ids` and offsets, from "
            '`TextPreprocessor(..., extra_features=["offsets", "word_ids"])`, or `word_ids` and '
            "`word_count`, from `TokenClassificationPreprocessor`."
        )
    return dict(zip(names, read_features(features, *names), strict=True))


def _locate_words(
    texts: AnyTensor, features: dict[str, AnyTensor]
) -> tuple[CharacterIndex, entity_ops.Words, Callable[[AnyTensor], AnyTensor]]:
    """Returns the texts in one axis, their words, and a function that restores the batch axes."""
    features = {name: tf.cast(feature, tf.int32) for name, feature in features.items()}
    word_ids, _ = flatten_rows(features["word_ids"])
    has_word_axis = "word_count" in features and texts.shape.rank == features["word_ids"].shape.rank
    if has_word_axis:
        sentences, unflatten = flatten_rows(texts)
        sentences = sentences.with_values(replace_invalid_utf8(sentences.values))
        rows = tf.strings.reduce_join(sentences, 1, separator=" ")
    else:
        rows, unflatten = flatten(texts)
        rows = replace_invalid_utf8(rows)
    rows = flatten_matching(rows, "texts", word_ids.row_lengths(), "rows of features")
    index = CharacterIndex(rows)
    if "word_count" not in features:
        offsets = (flatten(features[name])[0] for name in OFFSET_FEATURES)
        return index, entity_ops.find_words_by_offsets(index, word_ids, *offsets), unflatten

    if has_word_axis:
        word_splits = tf.cast(sentences.row_splits, tf.int32)
        starts, ends = entity_ops.compute_joined_spans(index, sentences.values, word_splits)
    else:
        starts, ends, word_splits = entity_ops.split_at_whitespace(index)
    word_counts = flatten_matching(features["word_count"], "word counts", rows, "texts")
    word_splits = _assert_word_counts(word_splits, word_counts)
    return index, entity_ops.find_words_by_ids(word_ids, starts, ends, word_splits), unflatten


def _assert_word_counts(word_splits: tf.Tensor, expected_counts: tf.Tensor) -> tf.Tensor:
    """Returns `word_splits`, and asserts that they agree with the feature `word_count`."""
    actual_counts = compute_row_lengths(word_splits)
    differs = tf.not_equal(actual_counts, expected_counts)
    actual, expected = (
        tf.pad(select(counts, differs), [[0, 1]])[0] for counts in (actual_counts, expected_counts)
    )
    return assert_condition(
        word_splits,
        ~tf.reduce_any(differs),
        *("Received a text of ", actual, " words with word_count=", expected),
        ". Pass the words that the features were computed from, or the strings that "
        "`tf.strings.split` divided into them.",
    )
