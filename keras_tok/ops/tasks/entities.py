"""Groups tokens into words, and labelled words into entities."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_tok.ops.character_index import CharacterIndex, find_at_or_after, find_at_or_before
from keras_tok.ops.core import unicode
from keras_tok.ops.core.arrays import (
    compute_row_ids,
    compute_row_splits,
    find_indices,
    is_run_start,
    repeat,
    select,
    shift_left,
    shift_right,
    take,
)
from keras_tok.ops.core.control_flow import assert_condition

# By prefix, whether a label begins an entity and whether it ends one.
_BIO_PREFIXES = {"B-": (True, False), "I-": (False, False)}
_CLOSING_PREFIXES = {
    "E-": (False, True),
    "L-": (False, True),
    "S-": (True, True),
    "U-": (True, True),
}


class Label(NamedTuple):
    entity_type: str
    begins_entity: bool = False
    ends_entity: bool = False


class Words(NamedTuple):
    """The words that have tokens in the features, in order."""

    rows: tf.Tensor
    first_tokens: tf.Tensor  # Indices into the flattened features.
    starts: tf.Tensor  # In characters of a `CharacterIndex`.
    ends: tf.Tensor


class Entities(NamedTuple):
    rows: tf.Tensor
    starts: tf.Tensor  # In characters of a `CharacterIndex`.
    ends: tf.Tensor
    entity_types: tf.Tensor
    scores: tf.Tensor


def parse_labels(names: Sequence[str]) -> list[Label]:
    """Separates prefixes from entity types: "B-PER" -> ("PER", True, False)

    The prefixes of BIOES and BILOU count only for a type that has a B- or I- label, so that a plain
    label such as "E-MAIL" stays whole.
    """
    bio_types = {name[2:] for name in names if name[:2] in _BIO_PREFIXES and name[2:]}
    prefixes = _BIO_PREFIXES | _CLOSING_PREFIXES
    return [
        Label(name[2:], *prefixes[name[:2]])
        if name[:2] in prefixes and name[2:] in bio_types
        else Label(name)
        for name in names
    ]


def find_words_by_offsets(
    index: CharacterIndex, word_ids: tf.RaggedTensor, starts: tf.Tensor, ends: tf.Tensor
) -> Words:
    """Returns the words of texts that were tokenized whole, from each token's offsets.

    "teas", word ids [[-1, 0, 0]], starts [0, 0, 3], ends [0, 3, 4] -> token 1, the span of "teas"
    """
    rows, first_tokens, last_tokens = _group_tokens(word_ids)
    starts, ends = take(starts, first_tokens), take(ends, last_tokens)
    excess = tf.reduce_max(ends - take(index.row_lengths, rows))
    shifts = assert_condition(
        take(index.row_starts, rows),
        excess <= 0,
        *("Received `end_offsets` that exceed the length of a text by ", excess),
        ". Pass the texts that the features were computed from, in the same order.",
    )
    return Words(rows, first_tokens, starts + shifts, ends + shifts)


def find_words_by_ids(
    word_ids: tf.RaggedTensor, starts: tf.Tensor, ends: tf.Tensor, word_splits: tf.Tensor
) -> Words:
    """Returns the words of texts that were split before tokenization, from each word's span.

    Word ids [[-1, 1, 1]], starts [1, 5], ends [4, 9], splits [0, 2] -> token 1, the span (5, 9)
    """
    rows, first_tokens, _ = _group_tokens(word_ids)
    indices = take(word_splits, rows) + take(word_ids.values, first_tokens)
    return Words(rows, first_tokens, take(starts, indices), take(ends, indices))


def compute_joined_spans(
    index: CharacterIndex, words: tf.Tensor, word_splits: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the spans of words that were joined by spaces: ["hot", "tea"] -> [1, 5], [4, 8]"""
    lengths = tf.strings.length(words, "UTF8_CHAR")
    offsets = compute_row_splits(lengths + 1)
    starts = offsets[:-1] + repeat(
        (index.row_starts - take(offsets, word_splits))[:-1], word_splits
    )
    return starts, starts + lengths


def split_at_whitespace(index: CharacterIndex) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the spans of the words of `tf.strings.split`, and their row splits.

    ["hot  tea"] -> [1, 6], [4, 9], [0, 2]
    """
    points = index.code_points
    is_ascii_whitespace = tf.equal(points, ord(" ")) | (points >= ord("\t")) & (points <= ord("\r"))
    is_in_word = ~is_ascii_whitespace & (points < unicode.CODE_POINT_COUNT)  # Nor a row marker.
    starts = find_indices(is_in_word & ~shift_right(is_in_word))
    ends = find_indices(is_in_word & ~shift_left(is_in_word)) + 1
    return starts, ends, tf.searchsorted(starts, index.row_starts)


def strip_words(index: CharacterIndex, words: Words) -> Words:
    """Removes whitespace from both ends of each word, and drops the words that become empty.

    The spans of "New", " " and " York" -> those of "New" and "York"
    """
    whitespace = dict.fromkeys(unicode.get_class_members("whitespace").tolist(), True)
    is_whitespace = unicode.CodePointTable.from_mapping(whitespace, bool)[index.code_points]
    non_whitespace = find_indices(~is_whitespace)
    starts = find_at_or_after(non_whitespace, words.starts)
    ends = find_at_or_before(non_whitespace, words.ends - 1) + 1
    stripped = words._replace(starts=starts, ends=ends)
    indices = find_indices(starts < ends)
    return Words(*(take(field, indices) for field in stripped))


def group_entities(
    words: Words, logits: tf.Tensor, labels: Sequence[Label], outside_label: str
) -> Entities:
    """Joins adjacent words of one type, from a row of `logits` for each word.

    Words with the best labels B-PER, I-PER, B-PER, O -> the first two as PER, the third as PER
    """
    label_ids = tf.argmax(logits, 1, tf.int32)
    word_scores = tf.reduce_max(tf.nn.softmax(logits), 1)
    types, begins_entity, ends_entity = (
        take(tf.constant(column), label_ids) for column in zip(*labels, strict=True)
    )
    is_first = (
        is_run_start(words.rows)
        | tf.not_equal(types, tf.concat([[""], types], 0)[:-1])
        | begins_entity
        | shift_right(ends_entity)
    )
    group_splits = find_indices(tf.concat([is_first, [True]], 0))
    firsts, lasts = group_splits[:-1], group_splits[1:] - 1
    groups = Entities(
        rows=take(words.rows, firsts),
        starts=take(words.starts, firsts),
        ends=take(words.ends, lasts),
        entity_types=take(types, firsts),
        scores=tf.math.segment_mean(word_scores, compute_row_ids(group_splits)),
    )
    indices = find_indices(tf.not_equal(groups.entity_types, outside_label))
    return Entities(*(take(field, indices) for field in groups))


def _group_tokens(word_ids: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns each word's row, first and last token: [[-1, 0, 0, 1]] -> [0, 0], [1, 3], [2, 3]"""
    tokens = find_indices(word_ids.values >= 0)
    rows = take(compute_row_ids(tf.cast(word_ids.row_splits, tf.int32)), tokens)
    ids, is_row_start = take(word_ids.values, tokens), is_run_start(rows)
    is_first = assert_condition(
        is_row_start | is_run_start(ids),
        tf.reduce_all(is_row_start | (ids >= shift_right(ids))),
        "Received `word_ids` that decrease within a row, as those of a pair of texts do. Pass the "
        "features of single texts.",
    )
    word_splits = find_indices(tf.concat([is_first, [True]], 0))
    return select(rows, is_first), select(tokens, is_first), take(tokens, word_splits[1:] - 1)
