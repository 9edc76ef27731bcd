"""Splits texts into chunks that fit a number of tokens.

A chunk alone may take more tokens than it did in its text, so each one is tokenized again, and
shortened if it does not fit. That moves the start of the next, so chunks are made in sequence. To
limit the number of iterations, a long text is first split into blocks that advance in parallel.

With separators, a block must not force a split, so the chunks of all blocks but a row's first are
speculative. A second pass continues from the end of each block until it reaches a state of the
next block. From there on, that block's chunks are those of a sequential run.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_tok.arguments import MAX_LENGTH
from keras_tok.ops.character_index import (
    CharacterIndex,
    count_at_or_before,
    find_at_or_after,
    find_at_or_before,
)
from keras_tok.ops.chunk_boundaries import ChunkBoundaries
from keras_tok.ops.core.arrays import (
    build_ranges,
    compute_row_lengths,
    find_indices,
    repeat,
    select,
    take,
)
from keras_tok.ops.core.control_flow import assert_condition, run_loop
from keras_tok.ops.core.encoding import Encoding

_CHUNKS_PER_BLOCK = 24  # A block's last chunk is half empty on average.
_CHUNKS_PER_SPECULATIVE_BLOCK = 64  # Each block costs a few sequential iterations.


class Chunks(NamedTuple):
    texts: tf.Tensor
    starts: tf.Tensor  # In characters of the chunk's own row.
    ends: tf.Tensor
    row_splits: tf.Tensor


class _State(NamedTuple):
    """The progress of each block, in token indices."""

    first: tf.Tensor  # The start of the next chunk.
    inner_start: tf.Tensor  # Its character, if that is inside the token `first`. Otherwise 0.
    covered: tf.Tensor  # The end of the previous chunk.
    budget: tf.Tensor  # The maximum number of tokens of the next chunk.
    minimum: tf.Tensor  # Its minimum number of tokens, if it ends at a separator.
    block_stop: tf.Tensor  # The block is finished when `covered` reaches it.
    text_stop: tf.Tensor  # No chunk extends past it.


class _Spans(NamedTuple):
    """Accepted chunks."""

    starts: tf.Tensor  # In characters of the batch.
    ends: tf.Tensor
    stops: tf.Tensor  # The ends as token indices.


class Chunker:
    """Chunks a batch of texts.

    Args:
        rows: The texts, as valid UTF-8.
        encoding: Their tokens, with offsets and word ids.
        count_tokens: Returns the number of tokens of each string.
        max_tokens, overlap: Scalars.
        separators: The strings at which a chunk preferably ends, the most preferred first.
    """

    def __init__(
        self,
        rows: tf.Tensor,
        encoding: Encoding,
        count_tokens: Callable[[tf.Tensor], tf.Tensor],
        max_tokens: tf.Tensor,
        overlap: tf.Tensor,
        separators: Sequence[str] = (),
    ) -> None:
        self._row_splits, self._count_tokens = encoding.row_splits, count_tokens
        self._max_tokens, self._overlap = max_tokens, overlap
        self._half_tokens = (max_tokens + 1) // 2
        self._index = CharacterIndex(rows)
        self._boundaries = ChunkBoundaries(self._index, encoding, max_tokens)
        self._separators = list(map(self._boundaries.find_separator, separators))

    def compute_chunks(self) -> Chunks:
        """Returns the chunks in order: ["a b c"], 2 tokens -> "a b" at (0, 3), "c" at (4, 5)"""
        spans, states = self._chunk_blocks()
        if self._separators:
            spans = self._join_blocks(spans, states)
        starts, ends, stops = _take_fields(spans, tf.argsort(spans.stops))
        row_splits = tf.searchsorted(stops, self._row_splits, side="right")
        shifts = repeat(self._index.row_starts[:-1], row_splits)
        texts = self._index.get_substrings(starts, ends)
        return Chunks(texts, starts - shifts, ends - shifts, row_splits)

    def _split_into_blocks(self) -> _State:
        row_splits, words = self._row_splits, self._boundaries.words
        chunk_count = _CHUNKS_PER_SPECULATIVE_BLOCK if self._separators else _CHUNKS_PER_BLOCK
        block_size = chunk_count * tf.minimum(self._max_tokens, 8 * MAX_LENGTH // chunk_count)
        targets, target_splits = build_ranges(row_splits[:-1], row_splits[1:], block_size)
        starts = find_at_or_before(words, targets)
        stops = tf.concat([starts, row_splits[-1:]], 0)[1:]
        row_starts = repeat(row_splits[:-1], target_splits)
        return _State(
            first=find_at_or_after(words, tf.maximum(starts - self._overlap, row_starts)),
            inner_start=tf.zeros_like(starts),
            covered=starts,
            budget=tf.fill(tf.shape(starts), self._max_tokens),
            minimum=tf.fill(tf.shape(starts), self._half_tokens),
            block_stop=stops,
            text_stop=repeat(row_splits[1:], target_splits) if self._separators else stops,
        )

    def _chunk_blocks(self) -> tuple[_Spans, _State]:
        """Returns the chunks of all blocks, in any order, and the state after each chunk."""

        def run_iteration(
            state: _State, accepted: tuple[_Spans, _State]
        ) -> tuple[_State, tuple[_Spans, _State]]:
            state, spans, fits = self._advance(state)
            new = _take_fields((spans, state), find_indices(fits))
            return _select_unfinished(state), _concatenate_fields(accepted, new)

        accepted = _build_empty(_Spans), _build_empty(_State)
        blocks = _select_unfinished(self._split_into_blocks())
        return run_loop(_has_blocks, run_iteration, (blocks, accepted))[1]

    def _join_blocks(self, spans: _Spans, states: _State) -> _Spans:
        """Returns the chunks of a sequential run, from the result of `_chunk_blocks`."""
        # A block's last chunk may end after the next block's first. The keys keep blocks apart.
        keys = tf.minimum(states.covered, states.block_stop)
        keys, spans, states = _take_fields((keys, spans, states), tf.argsort(keys))
        block_lasts = tf.searchsorted(keys, states.block_stop)
        states = states._replace(block_stop=states.text_stop)

        def run_iteration(
            state: _State, accepted: _Spans, joins: tf.Tensor
        ) -> tuple[_State, _Spans, tf.Tensor]:
            state, new_spans, fits = self._advance(state)
            accepted = _concatenate_fields(accepted, _take_fields(new_spans, find_indices(fits)))
            indices = tf.searchsorted(keys, state.covered)
            is_joined = fits & tf.reduce_all(tf.equal(state, _take_fields(states, indices)), 0)
            state = tf.nest.map_structure(
                lambda skipped, current: tf.where(is_joined, skipped, current),
                *(_take_fields(states, take(block_lasts, indices)), state),
            )
            joins = tf.concat([joins, select(indices, is_joined)], 0)
            return _select_unfinished(state), accepted, joins

        row_starts = select(self._row_splits, compute_row_lengths(self._row_splits) > 0)
        row_firsts = tf.searchsorted(keys, row_starts, side="right")
        initial_state = _select_unfinished(_take_fields(states, take(block_lasts, row_firsts)))
        _, accepted, joins = run_loop(
            _has_blocks, run_iteration, (initial_state, _build_empty(_Spans), row_firsts[:0])
        )
        confirmed, _ = build_ranges(
            tf.concat([row_firsts, joins + 1], 0),
            take(block_lasts, tf.concat([row_firsts, joins], 0)) + 1,
        )
        return _concatenate_fields(_take_fields(spans, confirmed), accepted)

    def _advance(self, state: _State) -> tuple[_State, _Spans, tf.Tensor]:
        """Tries one chunk in each block. Returns the next state, the chunks, and which ones fit."""
        first, covered, boundaries = state.first, state.covered, self._boundaries
        limit = first + tf.clip_by_value(state.budget, 0, state.text_stop - first)
        stop, inner_end, is_at_separator = self._find_preferred_stop(state, limit)
        # If the chunk cannot extend past `covered` at a word boundary, reduce the overlap. Split
        # inside a word only when there is none, and inside a cluster last.
        reduces_overlap = (stop <= covered) & (first < covered)
        for finer_boundaries in (boundaries.clusters, boundaries.characters):
            stop = tf.where(stop > covered, stop, find_at_or_before(finer_boundaries, limit))
        minimum_stop = find_at_or_after(boundaries.characters, covered + 1)
        stop = tf.maximum(stop, minimum_stop)
        starts, ends = boundaries.compute_spans(first, stop)
        spans = _Spans(tf.maximum(starts, state.inner_start), tf.maximum(ends, inner_end), stop)

        counts = self._count_tokens(self._index.get_substrings(spans.starts, spans.ends))
        excess = counts - self._max_tokens
        # A chunk alone may also take fewer tokens, as when "\n" and "\n" merge at its end.
        is_underfull = is_at_separator & (counts < self._half_tokens)
        is_minimal = tf.equal(stop, minimum_stop) & tf.equal(first, covered) & (inner_end <= 0)
        fits = assert_condition(
            (excess <= 0) & ~reduces_overlap & ~is_underfull,
            ~tf.reduce_any((excess > 0) & is_minimal),
            *("A single character or token needs more than ", self._max_tokens),
            " tokens as a chunk of its own. Increase `max_tokens`.",
        )

        second_word = tf.minimum(find_at_or_after(boundaries.words, first + 1), covered)
        overlap_start = tf.maximum(stop - self._overlap, first + 1)
        next_first = tf.minimum(find_at_or_after(boundaries.words, overlap_start), stop)
        next_inner_start = tf.where(tf.equal(next_first, stop), inner_end, 0)
        # One token less may save several, so a chunk is shortened by only half of its excess.
        retry_budget = tf.where(
            is_underfull, state.budget, stop - first - tf.maximum(excess // 2, 1)
        )
        retry_minimum = tf.where(is_underfull, stop - first + 1, state.minimum)
        is_reset = fits | reduces_overlap
        next_state = state._replace(
            first=tf.where(fits, next_first, tf.where(reduces_overlap, second_word, first)),
            inner_start=tf.where(fits, next_inner_start, state.inner_start),
            covered=tf.where(fits, stop, covered),
            budget=tf.where(is_reset, self._max_tokens, retry_budget),
            minimum=tf.where(is_reset, self._half_tokens, retry_minimum),
        )
        return next_state, spans, fits

    def _find_preferred_stop(self, state: _State, limit: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Returns the last boundary up to `limit` of the best separator, or else of a word.

        The second result is the character to end at if that is inside a token, and otherwise 0.
        The third is whether the boundary is a separator's.
        """
        stop, inner_end = find_at_or_before(self._boundaries.words, limit), tf.zeros_like(limit)
        is_at_separator, is_text_left = tf.zeros_like(limit, tf.bool), limit < state.text_stop
        minimum_stop = state.first + state.minimum
        for matches in reversed(self._separators):
            indices = count_at_or_before(matches.first_boundaries, limit) - 1
            first_boundary, last_boundary, inner_split = _take_fields(matches, indices)
            boundary = find_at_or_before(
                self._boundaries.clusters, tf.minimum(last_boundary, limit)
            )
            is_usable = (boundary >= minimum_stop) & (first_boundary > state.covered) & is_text_left
            is_at_separator |= is_usable
            stop = tf.where(is_usable, boundary, stop)
            inner_end = tf.where(is_usable, inner_split, inner_end)
        return stop, inner_end, is_at_separator


def _has_blocks(state: _State, *_: object) -> tf.Tensor:
    return tf.size(state.first) > 0


def _select_unfinished(state: _State) -> _State:
    return _take_fields(state, find_indices(state.covered < state.block_stop))


def _build_empty[Fields: (_Spans, _State)](fields_class: type[Fields]) -> Fields:
    return fields_class(*[tf.zeros([0], tf.int32)] * len(fields_class._fields))


def _take_fields[Fields](fields: Fields, indices: tf.Tensor) -> Fields:
    """Gathers from each tensor of a structure: ([7, 8], [5, 6]), [1] -> ([8], [6])"""
    return tf.nest.map_structure(lambda field: take(field, indices), fields)


def _concatenate_fields[Fields](first: Fields, second: Fields) -> Fields:
    """Joins two structures of tensors: ([7], [5]), ([8], [6]) -> ([7, 8], [5, 6])"""
    return tf.nest.map_structure(lambda *pair: tf.concat(pair, 0), first, second)
