"""WordPiece on a whole text, for pre-tokenizers that split as BERT's does."""

import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import re2, unicode
from keras_tok.ops.core.arrays import compute_row_splits, find_indices, repeat, select, take
from keras_tok.ops.core.character_map import UNCHANGED, CharacterMap
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.core.reserved_bytes import NUL_PLACEHOLDER
from keras_tok.ops.core.text import ROW_MARKER, SPACE, Text
from keras_tok.ops.models.wordpiece import ESCAPES, WordPieceModel
from keras_tok.ops.pre_tokenizers.fast_paths import (
    WhitespacePreTokenizer,
    list_isolated_code_points,
)
from keras_tok.spec import TokenizerSpec, WordPiece
from keras_tok.spec.pre_tokenizers import PreTokenizer, SplitAtClass

_UNKNOWN_CHARACTER = ESCAPES[0]  # `supports_whole_text` ensures that no token contains it.
_MAX_REGEX_REPETITIONS = 1000  # RE2's limit.
# The kernel splits at punctuation, at the class "cjk" and at these other CJK characters.
_EXTRA_KERNEL_BOUNDARIES = range(0x2B820, 0x2B920)


def supports_whole_text(spec: TokenizerSpec, tokens: Sequence[str]) -> bool:
    """Returns whether the WordPiece kernel splits at no known character inside a word of `spec`."""
    model, pre_tokenizers = spec.model, spec.pre_tokenizers
    if not (
        isinstance(model, WordPiece)
        and not spec.keeps_spaces
        and WhitespacePreTokenizer.supports(pre_tokenizers)
        and SplitAtClass("punctuation") in pre_tokenizers
        and model.suffix_indicator == "##"
        and 1 < model.max_word_characters < _MAX_REGEX_REPETITIONS
    ):
        return False
    known = np.fromiter(map(ord, set("".join(tokens))), np.int32)
    inside_words = known[~np.isin(known, list_isolated_code_points(pre_tokenizers))]
    # The kernel's Unicode version may be newer than Python's, so unassigned characters count too.
    return not np.isin(inside_words, unicode.get_class_members("cjk")).any() and not any(
        point in ESCAPES
        or point in _EXTRA_KERNEL_BOUNDARIES
        or unicodedata.category(chr(point)).startswith(("P", "Cn"))
        for point in inside_words.tolist()
    )


def build_character_remap(
    tokens: Sequence[str], pre_tokenizers: Sequence[PreTokenizer]
) -> CharacterMap:
    """Builds a map that replaces unknown characters in words, as the kernel may split there."""
    character_map = CharacterMap.from_mapping(
        {ord(c): c for c in set("".join(tokens))}, others=_UNKNOWN_CHARACTER
    )
    for separators in (
        unicode.get_class_members("whitespace"),
        list_isolated_code_points(pre_tokenizers),
    ):
        character_map.indices[separators] = UNCHANGED
    return character_map


class WordPieceTextModel(WordPieceModel):
    """Also encodes a whole text, in which spaces separate the words and the markers.

    `marker_ids` maps markers to token ids.
    """

    def __init__(
        self, model: WordPiece, tokens: Sequence[str], marker_ids: Mapping[bytes, int]
    ) -> None:
        # The kernel would match a token with a space across words.
        tokens = ["" if " " in token else token for token in tokens]
        super().__init__(model, tokens, [*marker_ids, ROW_MARKER])
        word_character = re2.format_negated_set([SPACE])
        self._long_word_pattern = f"{word_character}{{{model.max_word_characters + 1}}}"
        self._ids = tf.constant([*range(len(tokens)), *marker_ids.values()])
        self._row_marker_id = len(tokens) + len(marker_ids)
        starts_word = [not token.startswith("##") for token in tokens] + [True] * len(marker_ids)
        starts_word[model.unknown_id] = True
        self._starts_word = tf.constant(np.array(starts_word, np.int32))

    def encode_text(
        self, text: Text, with_spans: bool, with_word_ids: bool
    ) -> tuple[Text, Encoding]:
        """Encodes the rows "hot teas" and "" -> ids of "hot", "tea", "##s", splits [0, 3, 3]"""
        # The kernel's word limit is in bytes. An unknown character makes a whole word unknown.
        text = text.insert_before(self._long_word_pattern, NUL_PLACEHOLDER)
        kernel_ids, starts, ends = (
            output.values
            for output in self._kernel.tokenize_with_offsets(tf.reshape(text.string, [1]))
        )
        is_row_marker = tf.equal(kernel_ids, self._row_marker_id)
        marker_indices, is_token = find_indices(is_row_marker), ~is_row_marker
        row_splits = marker_indices - tf.range(tf.size(marker_indices))
        kernel_ids = select(kernel_ids, is_token)
        encoding = Encoding(take(self._ids, kernel_ids), row_splits)
        if with_spans:
            starts, ends = (tf.cast(select(each, is_token), tf.int32) for each in (starts, ends))
            encoding = encoding._replace(starts=starts, ends=ends)
        if with_word_ids:
            word_counts = compute_row_splits(take(self._starts_word, kernel_ids))
            earlier_rows_counts = repeat(take(word_counts, row_splits[:-1]), row_splits)
            encoding = encoding._replace(word_ids=word_counts[1:] - earlier_rows_counts - 1)
        return text, encoding
