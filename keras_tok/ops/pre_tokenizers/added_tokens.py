"""Matches added tokens, special or not, and replaces each match with a marker."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.arrays import find_indices, put, shift_right, take
from keras_tok.ops.core.resources import build_lookup_table
from keras_tok.ops.core.text import (
    MARKER_SIZE,
    PRETRAINED_TOKEN,
    ROW_BREAK,
    USER_TOKEN,
    Text,
    encode_marker,
)
from keras_tok.ops.core.word_search import WordSearch
from keras_tok.ops.normalizers.whitespace import (
    measure_leading_whitespace,
    measure_trailing_whitespace,
)
from keras_tok.spec import AddedToken

# Whether special tokens are matched. A tensor restricts matching to trusted text: for each
# character of the original joined text, it holds the number of untrusted characters before it.
type SpecialTokens = bool | tf.Tensor


def encode_token_marker(token: AddedToken, index: int) -> bytes:
    return encode_marker(PRETRAINED_TOKEN if token.pretrained else USER_TOKEN, index)


class AddedTokenMatcher(tf.Module):
    """Matches a subset of `added_tokens` in one pass over the text.

    `token_indices` maps each search string to an index into `added_tokens`.
    """

    def __init__(
        self,
        added_tokens: Sequence[AddedToken],
        token_indices: Mapping[str, int],
        offset_style: str,
    ) -> None:
        super().__init__()
        tokens = [added_tokens[index] for index in token_indices.values()]
        if tokens:
            self._search = WordSearch(token_indices)
            self._indices = build_lookup_table(list(token_indices), tf.range(len(tokens)))
            self._markers = tf.constant(
                [encode_token_marker(added_tokens[i], i) for i in token_indices.values()]
            )
        self._offset_style = offset_style
        self._is_empty = not tokens
        self._is_lstrip_whitespace = None
        if any(token.rstrip for token in tokens):
            is_lstrip_whitespace = [token.lstrip and token.content.isspace() for token in tokens]
            self._is_lstrip_whitespace = (
                tf.constant(is_lstrip_whitespace) if any(is_lstrip_whitespace) else None
            )
        self._all_special = all(token.special for token in tokens)
        self._flags = {
            flag: tf.constant([getattr(token, flag) for token in tokens])
            for flag in ("special", "single_word", "leading", "lstrip", "rstrip")
            if any(getattr(token, flag) for token in tokens)
        }

    def __call__(self, text: Text, match_special: SpecialTokens) -> Text:
        """Replaces matches with markers: "a <mask>b" -> "a", a marker, "b" (with `lstrip`)."""
        if self._is_empty or (self._all_special and match_special is False):
            return text
        starts, ends = self._search(text)
        return text.apply_if(
            tf.size(starts) > 0,
            lambda text: self._insert_markers(text, starts, ends, match_special),
        )

    def _insert_markers(
        self, text: Text, starts: tf.Tensor, ends: tf.Tensor, match_special: SpecialTokens
    ) -> Text:
        tokens = self._indices.lookup(text.get_substrings(starts, ends))
        rejection_masks = []
        if "special" in self._flags and match_special is not True:
            is_special = take(self._flags["special"], tokens)
            if match_special is not False:
                first, last = text.get_alignments(starts), text.get_alignments(ends - 1)
                is_special &= take(match_special, last + 1) > take(match_special, first)
            rejection_masks.append(is_special)
        if "single_word" in self._flags:
            rejection_masks.append(
                take(self._flags["single_word"], tokens)
                & _touches_word_character(text, starts, ends)
            )
        if "leading" in self._flags:
            is_inside_row = tf.not_equal(take(text.bytes, starts - MARKER_SIZE), ROW_BREAK)
            rejection_masks.append(take(self._flags["leading"], tokens) & is_inside_row)
        if rejection_masks:
            kept = find_indices(~tf.reduce_any(rejection_masks, 0))
            tokens, starts, ends = take(tokens, kept), take(starts, kept), take(ends, kept)
        if self._is_lstrip_whitespace is not None:
            kept = find_indices(~self._is_stripped(text, tokens, ends))
            tokens, starts, ends = take(tokens, kept), take(starts, kept), take(ends, kept)

        extended_starts, extended_ends = self._extend_over_whitespace(text, tokens, starts, ends)
        if not self._offset_style.startswith("trimmed"):
            starts, ends = extended_starts, extended_ends
        elif self._offset_style == "trimmed_after_prefix" and text.alignments is not None:
            starts = tf.where(
                _is_prefix_space(text, extended_starts, starts), extended_starts, starts
            )
        marked = text.edit(
            extended_starts, extended_ends, take(self._markers, tokens), anchors=starts
        )
        if text.alignments is None:
            return marked
        # A token's end offset is read from its last byte, so align that byte to the match's end.
        last_bytes = extended_ends + tf.cumsum(MARKER_SIZE - (extended_ends - extended_starts)) - 1
        return Text(
            marked.string, put(marked.alignments, last_bytes, text.get_alignments(ends - 1))
        )

    def _is_stripped(self, text: Text, tokens: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """Returns a mask of the whitespace tokens that the previous token's `rstrip` consumes."""
        run_starts, run_ends = text.find(f"[{unicode.format_regex_class('whitespace')}]+")
        run_indices = tf.searchsorted(run_starts, ends, side="right")
        whitespace_ends = tf.maximum(take(tf.concat([[0], run_ends], 0), run_indices), ends)
        extended_ends = tf.where(take(self._flags["rstrip"], tokens), whitespace_ends, ends)
        return take(self._is_lstrip_whitespace, tokens) & (
            shift_right(extended_ends) >= extended_ends
        )

    def _extend_over_whitespace(
        self, text: Text, tokens: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Extends each match by `lstrip` and `rstrip`. Shared whitespace goes to the left token."""

        def get_gaps(flag: str, gap_starts: tf.Tensor, gap_ends: tf.Tensor) -> tf.Tensor:
            return text.get_substrings(
                gap_starts, tf.where(take(self._flags[flag], tokens), gap_ends, gap_starts)
            )

        if "rstrip" in self._flags:
            next_starts = tf.concat([starts, [tf.strings.length(text.string)]], 0)[1:]
            ends += measure_leading_whitespace(get_gaps("rstrip", ends, next_starts))
        if "lstrip" in self._flags:
            previous_ends = tf.concat([[0], ends], 0)[:-1]
            starts -= measure_trailing_whitespace(get_gaps("lstrip", previous_ends, starts))
        return starts, ends


def _is_prefix_space(text: Text, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns whether each span is a single character at the start of its row."""
    is_one_character = tf.equal(text.get_alignments(ends) - text.get_alignments(starts), 1)
    return is_one_character & tf.equal(take(text.bytes, starts - MARKER_SIZE), ROW_BREAK)


def _touches_word_character(text: Text, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns whether a word character is adjacent to each span.

    A window of `MARKER_SIZE` bytes is enough, because no character is longer.
    """
    word = f"[{unicode.format_regex_class('word')}]"
    before, after = (
        text.get_substrings(starts - MARKER_SIZE, starts),
        text.get_substrings(ends, ends + MARKER_SIZE),
    )
    return tf.strings.regex_full_match(before, rf"\C*{word}") | tf.strings.regex_full_match(
        after, rf"{word}\C*"
    )
