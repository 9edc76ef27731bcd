"""Runs the Viterbi search of Unigram in tensorflow-text's fast SentencePiece kernel."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_tok.ops.core.arrays import (
    build_mask,
    build_ranges,
    compute_row_lengths,
    find_indices,
    repeat,
    select,
    take,
    take_rows,
)
from keras_tok.ops.core.control_flow import run_branch
from keras_tok.ops.core.reserved_bytes import (
    NUL_PLACEHOLDER,
    PLACEHOLDER,
    ROW_BREAK,
    SCORE_RESET,
    SEPARATOR,
    UNMATCHABLE,
    USER_TOKEN,
)
from keras_tok.ops.core.text import Text
from keras_tok.ops.models.kernel_protos import build_kernel_proto
from keras_tok.ops.models.symbols import (
    FILLER,
    FRAGMENT_END,
    WORD_END,
    SymbolTable,
    find_word_splits,
    join_words,
    replace_words,
)
from keras_tok.ops.pre_tokenizers.words import Words

# For scores rounded to this step, float32 sums within ±64 are exact, so equal scores tie as in
# `tokenizers`. A larger step would create ties between different scores.
_SCORE_STEP = 2.0**-18
# Its total is equal for all segmentations, and keeps the sums near zero.
CHARACTER_BONUS = 1.5
# The kernel segments one string with all words in it. The first byte of these separators adds
# `_RESET_SCORE`, which rounds the running sum away, and the second subtracts it. Each word thus
# starts from a sum of zero.
_WORD_END, _FRAGMENT_END = PLACEHOLDER + SEPARATOR, PLACEHOLDER + SCORE_RESET
_RESET_SCORE = 2.0**125
# Above this many symbols in a word, float32 sums are too imprecise to rank close segmentations.
_MAX_UNREFINED_SYMBOLS = 96
_WINDOW_SYMBOLS = 32


class UnigramKernel(tf.Module):
    """Finds the best segmentation. Symbol `FIRST_TOKEN + i` is `pieces[i]`.

    `is_split_point[a, b]` is whether a fragment ends between the bytes a and b. Only
    `segment_text` requires it.
    """

    def __init__(
        self,
        pieces: Sequence[bytes],
        scores: np.ndarray,
        symbol_table: SymbolTable,
        is_split_point: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        scores = np.round(scores / _SCORE_STEP) * _SCORE_STEP
        scores[FILLER], scores[[WORD_END, FRAGMENT_END]] = _RESET_SCORE, -_RESET_SCORE
        all_pieces = [*_build_reserved_pieces({p for p in pieces if len(p) == 1}), *pieces]
        rules = None if is_split_point is None else _build_fragment_rules(is_split_point)
        self._kernel = tensorflow_text.FastSentencepieceTokenizer(
            build_kernel_proto("UNIGRAM", all_pieces, scores, rules)
        )
        self._symbol_table = symbol_table

    def segment_text(self, text: Text, split: Callable[[Text], tuple[Text, Words]]) -> tf.Tensor:
        """Returns the symbols of a whole text. `split` runs only if a fragment is long."""
        symbols = self._run_kernel(text.string)
        fragment_ends = tf.where(tf.equal(symbols, FRAGMENT_END))
        return run_branch(
            tf.reduce_max(fragment_ends[1:] - fragment_ends[:-1]) > _MAX_UNREFINED_SYMBOLS,
            lambda: self.segment_words(split(Text(text.string))[1].strings),
            lambda: symbols,
        )

    def segment_words(self, words: tf.Tensor) -> tf.Tensor:
        """Returns the symbols of `words`, with a `FILLER` and a `WORD_END` on each side of each."""
        symbols = self._run_kernel_on_words(words)
        return run_branch(
            tf.reduce_max(tf.strings.length(words)) > _MAX_UNREFINED_SYMBOLS,
            lambda: self._refine_long_words(words, symbols),
            lambda: symbols,
        )

    def _run_kernel_on_words(self, words: tf.Tensor) -> tf.Tensor:
        return self._run_kernel(join_words(words, _WORD_END))

    def _run_kernel(self, string: tf.Tensor) -> tf.Tensor:
        return self._kernel.tokenize(tf.reshape(string, [1])).values

    def _refine_long_words(self, words: tf.Tensor, symbols: tf.Tensor) -> tf.Tensor:
        """Re-segments long words in short windows, each of which accumulates scores from zero.

        The windows of the second pass overlap the window boundaries of the first.
        """
        row_splits = find_word_splits(symbols)
        long_indices = find_indices(compute_row_lengths(row_splits) > _MAX_UNREFINED_SYMBOLS)

        def refine_words() -> tf.Tensor:
            text = tf.strings.reduce_join(take(words, long_indices))
            refined = tf.concat([take_rows(symbols, row_splits, long_indices)[0], [WORD_END]], 0)
            for first_window_size in (_WINDOW_SYMBOLS, _WINDOW_SYMBOLS // 2):
                refined = self._segment_windows(text, refined, first_window_size)
            return replace_words(symbols, long_indices, refined)

        return run_branch(tf.size(long_indices) > 0, refine_words, lambda: symbols)

    def _segment_windows(
        self, text: tf.Tensor, symbols: tf.Tensor, first_window_size: int
    ) -> tf.Tensor:
        """Segments each window of the words concatenated in `text`, and returns the symbols."""
        row_splits = find_word_splits(symbols)
        window_starts, window_splits = build_ranges(
            row_splits[:-1] + first_window_size - _WINDOW_SYMBOLS, row_splits[1:], _WINDOW_SYMBOLS
        )
        window_starts = tf.maximum(window_starts, repeat(row_splits[:-1], window_splits))
        byte_starts = take(self._symbol_table.compute_byte_splits(symbols), window_starts)
        resegmented = self._run_kernel_on_words(Words.from_starts(Text(text), byte_starts).strings)
        # Remove the `FILLER` and the `WORD_END` between two windows of the same word.
        window_ends = find_word_splits(resegmented)
        inner_ends = select(window_ends, ~build_mask(window_splits, tf.size(window_ends)))
        removed = tf.concat([inner_ends - 1, inner_ends], 0)
        return select(resegmented, ~build_mask(removed, tf.size(resegmented)))


def _build_reserved_pieces(existing: set[bytes]) -> list[bytes]:
    """Returns the pieces of `WORD_END` and the bytes.

    Pieces must be unique, and a marker must not be split, so such bytes get an unmatchable piece.
    """
    marker_bytes = {bytes([byte]) for byte in range(USER_TOKEN, ROW_BREAK + 1)}
    pieces = [_WORD_END[1:], NUL_PLACEHOLDER, *(bytes([byte]) for byte in range(1, 256))]
    for symbol, piece in enumerate(pieces):
        if piece in existing or piece in marker_bytes or piece in pieces[:symbol]:
            pieces[symbol] = UNMATCHABLE + b"%d" % symbol
    return pieces


def _build_fragment_rules(is_split_point: np.ndarray) -> dict[bytes, bytes]:
    """Returns rules with which the kernel's own normalizer inserts `_FRAGMENT_END` at split points.

    A rule for two bytes hides the split point after them. That only joins one character to the
    next fragment, which changes no token. A byte that always starts one is never hidden.
    """
    always_splits = is_split_point.all(0)
    always_splits[USER_TOKEN : ROW_BREAK + 1] = True
    strings = [bytes([byte]) for byte in range(256)]
    prefixed = [_FRAGMENT_END * bool(always_splits[byte]) + strings[byte] for byte in range(256)]
    rules = {strings[byte]: prefixed[byte] for byte in np.flatnonzero(always_splits)}
    # After `_WORD_END`, the sum is zero already.
    rules |= {SEPARATOR + key: SEPARATOR + key for key in rules}
    # Valid text has no other pairs with an ASCII byte.
    firsts, seconds = np.r_[0x01:0xC0], np.r_[0x01:0x80, 0xC2:USER_TOKEN]
    rows, columns = np.nonzero((is_split_point & ~always_splits)[np.ix_(firsts, seconds)])
    for first, second in zip(firsts[rows].tolist(), seconds[columns].tolist(), strict=True):
        rules[strings[first] + strings[second]] = prefixed[first] + _FRAGMENT_END + strings[second]
    return rules
