"""Finds the leftmost longest matches of a set of words."""

from collections.abc import Collection

import tensorflow as tf

from keras_tok.ops.core import re2
from keras_tok.ops.core.arrays import find_indices, put, select, take
from keras_tok.ops.core.control_flow import run_loop
from keras_tok.ops.core.resources import build_lookup_table
from keras_tok.ops.core.text import Text

# For a larger trie, RE2 exceeds its memory budget and logs an error at every match.
_MAX_REGEX_NODES = 6000


class WordSearch(tf.Module):
    """Searches with RE2, which is fast when nothing matches, or traverses a large trie with ops."""

    def __init__(self, words: Collection[str]) -> None:
        super().__init__()
        children: dict[int, int] = {}  # Keyed by `256 * parent + byte`. The root is node 0.
        terminal_nodes = set()
        for word in words:
            node = 0
            for byte in word.encode():
                node = children.setdefault(256 * node + byte, len(children) + 1)
            terminal_nodes.add(node)
        self._pattern = (
            re2.format_longest_match(words) if len(children) <= _MAX_REGEX_NODES else None
        )
        if self._pattern is None:
            keys = tf.constant(list(children), tf.int64)
            self._children = build_lookup_table(keys, tf.range(len(children), dtype=tf.int64) + 1)
            self._is_terminal = tf.constant(
                [node in terminal_nodes for node in range(len(children) + 1)]
            )

    def __call__(self, text: Text) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the match starts and ends: "abcab", words "ab" and "abc" -> [0, 3], [3, 5]"""
        if self._pattern is not None:
            return text.find(self._pattern)
        lengths = self._find_longest_match_lengths(text.bytes)
        starts = find_indices(lengths > 0)
        ends = starts + take(lengths, starts)
        selected = select_leftmost_spans(starts, ends)
        return take(starts, selected), take(ends, selected)

    def _find_longest_match_lengths(self, text_bytes: tf.Tensor) -> tf.Tensor:
        """Returns the longest match length at each byte: "abc", words "ab" and "b" -> [2, 1, 0]

        The trie is traversed from all bytes in parallel. No traversal continues past a marker.
        """

        def advance_nodes(
            depth: tf.Tensor, starts: tf.Tensor, nodes: tf.Tensor, lengths: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            next_bytes = tf.cast(take(text_bytes, starts + depth), tf.int64)
            nodes = self._children.lookup(256 * nodes + next_bytes)
            active_indices = find_indices(nodes >= 0)
            starts, nodes = take(starts, active_indices), take(nodes, active_indices)
            match_starts = select(starts, take(self._is_terminal, nodes))
            return (
                depth + 1,
                starts,
                nodes,
                put(lengths, match_starts, tf.zeros_like(match_starts) + depth + 1),
            )

        starts = tf.range(tf.size(text_bytes))
        return run_loop(
            lambda depth, starts, *_: tf.size(starts) > 0,
            advance_nodes,
            (tf.constant(0), starts, tf.zeros_like(starts, tf.int64), tf.zeros_like(starts)),
        )[-1]


def select_leftmost_spans(starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Selects non-overlapping spans greedily from the left: [0, 1, 2], [2, 3, 4] -> [0, 2]

    Uses pointer doubling: each iteration doubles the selected span count and the jump distance.
    """
    span_count = tf.size(starts)
    selected, _ = run_loop(
        lambda selected, jumps: selected[-1] < span_count,
        lambda selected, jumps: (
            tf.concat([selected, take(jumps, selected)], 0),
            take(jumps, jumps),
        ),
        (tf.constant([0]), tf.concat([tf.searchsorted(starts, ends), [span_count]], 0)),
    )
    return select(selected, selected < span_count)
