"""NFC, NFD, NFKC and NFKD, with the same results and offsets as `tokenizers`.

`tensorflow_text.normalize_utf8` uses a later Unicode version, and is quadratic on runs of marks.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.arrays import (
    build_mask,
    build_ragged,
    compute_row_splits,
    find_indices,
    is_run_start,
    put,
    select,
    shift_left,
    shift_right,
    take,
    take_rows,
)
from keras_tok.ops.core.control_flow import run_loop
from keras_tok.ops.core.re2 import format_character_set
from keras_tok.ops.core.resources import build_lookup_table
from keras_tok.ops.core.text import Text
from keras_tok.ops.normalizers.fast_path import FastPathStep


class _CodePoints(NamedTuple):
    """The intermediate code points of normalization."""

    values: tf.Tensor
    # The number of original characters that each code point represents. As in `tokenizers`, offsets
    # are assigned in order from these counts, so they do not move with reordered marks.
    source_counts: tf.Tensor

    def take(self, indices: tf.Tensor) -> "_CodePoints":
        return _CodePoints(take(self.values, indices), take(self.source_counts, indices))


class NormalForm(FastPathStep):
    def __init__(self, form: str) -> None:
        super().__init__()
        decompositions = unicode.get_decompositions(compatibility="K" in form)
        classes = unicode.get_mapping("combining_class")
        self._combining_classes = unicode.CodePointTable.from_mapping(classes)
        self._decomposition_rows = unicode.CodePointTable.from_mapping(
            {p: i for i, p in enumerate(decompositions, 1)}
        )
        # Row 0 is a placeholder for a character without a decomposition.
        parts = ["\0", *decompositions.values()]
        self._parts = tf.constant(unicode.encode_code_points("".join(parts)))
        self._part_splits = compute_row_splits(tf.constant([len(part) for part in parts]))

        unstable_points = decompositions.keys() | classes.keys()
        self._composites: Any = None
        if form.endswith("C"):
            compositions = unicode.get_compositions()
            keys = [ord(pair[0]) << 32 | ord(pair[1]) for pair in compositions]
            self._composites = build_lookup_table(
                tf.constant(keys, tf.int64), [ord(c) for c in compositions.values()]
            )
            canonical = unicode.get_decompositions(compatibility=False)
            composed = map(ord, compositions.values())
            unstable_points -= {
                point for point in composed if decompositions[point] == canonical[point]
            }
            unstable_points |= {ord(pair[1]) for pair in compositions}
        self.slow_path_pattern = format_character_set(unstable_points)
        self._needs_normalization = unicode.CodePointTable.from_mapping(
            dict.fromkeys(unstable_points, True), np.bool_
        )

    def run_slow_path(self, text: Text) -> Text:
        """Normalizes `text`: "e\\u0301" -> "é" for NFC.

        Only the characters that may change, and their predecessors, are processed.
        """
        starts, points = text.decode_characters()
        needs_normalization = self._needs_normalization[points]
        selected_indices = find_indices(needs_normalization | shift_left(needs_normalization))
        points = take(points, selected_indices)
        is_marker = points >= unicode.CODE_POINT_COUNT
        characters = self._reorder(self._decompose(tf.where(is_marker, 0, points)))
        if self._composites is not None:
            characters = self._compose(characters)

        source_counts = characters.source_counts
        source_indices = tf.cumsum(source_counts, exclusive=True) + tf.minimum(source_counts, 1) - 1
        counts = tf.math.unsorted_segment_sum(
            tf.ones_like(source_indices), source_indices, tf.size(selected_indices)
        )
        replacements = tf.strings.unicode_encode(
            build_ragged(characters.values, compute_row_splits(counts)), "UTF-8"
        )
        edited_indices = find_indices(~is_marker)
        selected_indices = take(selected_indices, edited_indices)
        return text.edit(
            take(starts, selected_indices),
            take(starts, selected_indices + 1),
            take(replacements, edited_indices),
        )

    def _decompose(self, points: tf.Tensor) -> _CodePoints:
        """Replaces each code point with its decomposition: "é" -> "e\\u0301" """
        rows = self._decomposition_rows[points]
        parts, row_splits = take_rows(self._parts, self._part_splits, rows)
        undecomposed_indices = find_indices(tf.equal(rows, 0))
        return _CodePoints(
            put(parts, take(row_splits, undecomposed_indices), take(points, undecomposed_indices)),
            tf.cast(build_mask(row_splits[:-1], tf.size(parts)), tf.int32),
        )

    def _reorder(self, characters: _CodePoints) -> _CodePoints:
        """Sorts each run of marks by combining class."""
        classes = self._combining_classes[characters.values]
        mark_indices = find_indices(classes > 0)
        run_ids = tf.cast(mark_indices - tf.range(tf.size(mark_indices)), tf.int64)
        order = tf.argsort(
            run_ids * 256 + tf.cast(take(classes, mark_indices), tf.int64), stable=True
        )
        return characters.take(
            put(tf.range(tf.size(classes)), mark_indices, take(mark_indices, order))
        )

    def _compose(self, characters: _CodePoints) -> _CodePoints:
        """Composes to a fixed point: "e\\u0301" -> "é"

        In each iteration, every starter merges with the first character that composes with it.
        """

        def compose_once(characters: _CodePoints, _: tf.Tensor) -> tuple[_CodePoints, tf.Tensor]:
            points, classes = characters.values, self._combining_classes[characters.values]
            is_starter = tf.equal(classes, 0)
            starters_before = tf.cumsum(tf.cast(is_starter, tf.int32), exclusive=True)
            starter_indices = take(tf.concat([[0], find_indices(is_starter)], 0), starters_before)
            starter_points = take(points, starter_indices)
            keys = tf.cast(starter_points, tf.int64) * 2**32 + tf.cast(points, tf.int64)
            composites = self._composites.lookup(keys)
            is_unblocked = shift_right(is_starter) | (shift_right(classes) < classes)

            candidate_indices = find_indices(
                is_unblocked & (composites >= 0) & (starters_before > 0)
            )
            merged_indices = select(
                candidate_indices, is_run_start(take(starter_indices, candidate_indices))
            )
            target_indices = take(starter_indices, merged_indices)
            counts = characters.source_counts
            merged_counts = take(counts, target_indices) + take(counts, merged_indices)
            characters = _CodePoints(
                put(points, target_indices, take(composites, merged_indices)),
                put(counts, target_indices, merged_counts),
            )
            kept_indices = find_indices(~build_mask(merged_indices, tf.size(points)))
            return characters.take(kept_indices), tf.size(merged_indices) > 0

        state = characters, tf.constant(True)
        return run_loop(lambda _, changed: changed, compose_once, state)[0]
