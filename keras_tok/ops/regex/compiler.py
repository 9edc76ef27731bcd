"""Compiles a regex to ops that find its matches.

The regex's character sets are partitioned into disjoint classes, and each character of the text is
encoded as one class byte, so RE2 needs no Unicode tables. RE2 does not support lookarounds, so they
are evaluated first and stored in flag bytes before each character, where RE2 can match them.
"""

import functools
import itertools
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.arrays import convert_bytes_to_string, find_indices, scatter, take
from keras_tok.ops.core.character_classes import MAX_CLASSES, CharacterClasses
from keras_tok.ops.core.text import Text
from keras_tok.ops.regex import linear_time, lookarounds
from keras_tok.ops.regex.character_sets import ANY, CharacterSet
from keras_tok.ops.regex.parser import parse_regex
from keras_tok.ops.regex.possessive import rewrite_possessives
from keras_tok.ops.regex.tree import (
    Alternation,
    Concatenation,
    Lookaround,
    Node,
    Repetition,
    UnsupportedRegexError,
    compute_width_range,
    format_re2,
    walk_tree,
)

_BARRIER = 1  # The class of markers and word boundaries. No character set contains it.
_FIRST_CLASS = 2
_MAX_DIRECT_RANGES = 100  # Sets with fewer ranges are passed to RE2 without class encoding.
_MAX_PATTERN_LENGTH = 10_000
_MAX_LOOKAROUND_PASSES = 256
_MAX_PREFIXES = 64


@functools.lru_cache(maxsize=16)
def compile_regex(pattern: str) -> "Regex":
    """Compiles `pattern`. Raises `ValueError` unless matching is exact and takes linear time."""
    try:
        if len(pattern) > _MAX_PATTERN_LENGTH:
            raise UnsupportedRegexError(f"more than {_MAX_PATTERN_LENGTH:,} characters")
        with tf.init_scope():
            return Regex(rewrite_possessives(parse_regex(pattern)))
    except (UnsupportedRegexError, RecursionError) as error:
        cause = error if isinstance(error, UnsupportedRegexError) else "too many nested groups"
        raise ValueError(
            f"The pattern {pattern[:1000]!r} cannot be reproduced exactly in linear time: it has "
            f"{cause}."
        ) from error


class Regex:
    def __init__(self, tree: Node) -> None:
        self._tree = tree
        minimum_width, maximum_width = compute_width_range(tree)
        self.is_zero_width = not maximum_width
        if maximum_width and not minimum_width:
            raise UnsupportedRegexError("a branch that matches the empty string")
        if _starts_like_dot_star(tree) and any(
            isinstance(node, Lookaround) for node in walk_tree(tree)
        ):
            raise UnsupportedRegexError(
                "a lookaround with a leading .+, which `tokenizers` gets wrong"
            )
        top_level_nodes = walk_tree(tree, in_lookarounds=False)
        self._lookarounds = list(
            dict.fromkeys(node for node in top_level_nodes if isinstance(node, Lookaround))
        )
        pass_count = sum(
            map(lookarounds.count_passes, [tree] if self.is_zero_width else self._lookarounds)
        )
        if pass_count > _MAX_LOOKAROUND_PASSES:
            raise UnsupportedRegexError(
                f"lookarounds that require over {_MAX_LOOKAROUND_PASSES} passes over the text"
            )

        sets = list(
            dict.fromkeys(node for node in walk_tree(tree) if isinstance(node, CharacterSet))
        )
        edges = np.unique(
            [0, unicode.CODE_POINT_COUNT, *(edge for members in sets for edge in members.edges)]
        )
        membership = np.array(
            [ANY.contains(edges[:-1]), *(members.contains(edges[:-1]) for members in sets)]
        )
        _, representatives, class_ids = np.unique(
            membership, axis=1, return_index=True, return_inverse=True
        )
        self._representatives = edges[representatives]  # One code point per class.
        self._class_runs = class_ids.ravel() + _FIRST_CLASS, np.diff(edges)
        self._first_flag_byte = _FIRST_CLASS + len(representatives)
        if self._first_flag_byte + 2 ** len(self._lookarounds) > MAX_CLASSES:
            raise UnsupportedRegexError("too many character classes and lookarounds")

        leading, trailing, inner, _ = _count_adjacent_lookarounds(tree)
        self._flag_byte_count = 0 if self.is_zero_width else max(inner, trailing + leading)
        self._is_re2_compatible = not self._lookarounds and all(
            len(members.edges) < 2 * _MAX_DIRECT_RANGES for members in sets
        )
        if self.is_zero_width:
            # Raises for an unsupported lookaround.
            self._find_empty_matches(tf.constant([_BARRIER], tf.uint8))
        else:
            class_tree = self._convert_to_class_tree(tree)
            self._pattern = format_re2(class_tree)
            self._check_linear_time(class_tree)

    def find(self, text: Text, is_start: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the start and end character indices of each match: "é--b", -+ -> [1], [3]

        No match or lookaround crosses a marker, or a word boundary in `is_start`.
        """
        classes = tf.io.decode_raw(self._classifier(text), tf.uint8)
        if is_start is None:
            return self._find_matches(classes)
        indices = tf.range(tf.size(classes)) + tf.cumsum(tf.cast(is_start, tf.int32))
        barrier = tf.constant(_BARRIER, tf.uint8)
        starts, ends = self._find_matches(scatter(classes, indices, indices[-1] + 1, barrier))
        if self.is_zero_width:  # A zero-width match may be at a barrier.
            return (tf.searchsorted(indices, starts),) * 2
        character_indices = scatter(tf.range(tf.size(indices)), indices, indices[-1] + 1, 0)
        return take(character_indices, starts), take(character_indices, ends - 1) + 1

    def find_bytes(self, text: Text) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the start and end byte indices of each match: "é--b", -+ -> [2], [4]"""
        if self._is_re2_compatible:
            return text.find(format_re2(self._tree))
        (starts, ends), character_starts = self.find(text), text.find_character_starts()
        return take(character_starts, starts), take(character_starts, ends)

    @functools.cached_property
    def _classifier(self) -> CharacterClasses:
        with tf.init_scope():
            return CharacterClasses(np.repeat(*self._class_runs), _BARRIER)

    def _find_matches(self, classes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if self.is_zero_width:
            return (self._find_empty_matches(classes),) * 2
        encoded = Text(convert_bytes_to_string(self._insert_flag_bytes(classes)))
        starts, ends = encoded.find(self._pattern)
        return starts // (self._flag_byte_count + 1), ends // (self._flag_byte_count + 1)

    def _find_empty_matches(self, classes: tf.Tensor) -> tf.Tensor:
        return find_indices(self._evaluate_lookaround(Lookaround(self._tree), classes))

    def _insert_flag_bytes(self, classes: tf.Tensor) -> tf.Tensor:
        """Inserts copies of a flag byte, with one bit per lookaround, before each character."""
        if not self._flag_byte_count:
            return classes
        flag_bytes = self._first_flag_byte + sum(
            tf.cast(self._evaluate_lookaround(lookaround, classes), tf.uint8) * 2**bit
            for bit, lookaround in enumerate(self._lookarounds)
        )
        return tf.reshape(
            tf.transpose(tf.stack([*[flag_bytes] * self._flag_byte_count, classes])), [-1]
        )

    def _evaluate_lookaround(self, lookaround: Lookaround, classes: tf.Tensor) -> tf.Tensor:
        class_indices = tf.cast(classes, tf.int32)

        def is_in(members: CharacterSet) -> tf.Tensor:
            is_member = np.append([False] * _FIRST_CLASS, members.contains(self._representatives))
            return take(is_member, class_indices)

        return lookarounds.evaluate_lookaround(lookaround, is_in)

    def _convert_to_class_tree(self, node: Node) -> Node:
        """Converts `node` to match class-encoded text. A lookaround consumes one flag byte."""
        flag_values = range(2 ** len(self._lookarounds))
        match node:
            case CharacterSet():
                classes = _build_symbol_set(self._list_classes(node))
                any_flags = Repetition(
                    _build_symbol_set(self._first_flag_byte + flags for flags in flag_values),
                    0,
                    self._flag_byte_count,
                )
                return Concatenation((any_flags, classes)) if self._flag_byte_count else classes
            case Lookaround():
                bit = 2 ** self._lookarounds.index(node)
                return _build_symbol_set(
                    self._first_flag_byte + flags for flags in flag_values if flags & bit
                )
            case Repetition(item, minimum, maximum, mode):
                return Repetition(self._convert_to_class_tree(item), minimum, maximum, mode)
        return type(node)(tuple(map(self._convert_to_class_tree, node.items)))

    def _list_classes(self, members: CharacterSet) -> list[int]:
        return (np.flatnonzero(members.contains(self._representatives)) + _FIRST_CLASS).tolist()

    def _check_linear_time(self, class_tree: Node) -> None:
        try:
            tf.strings.regex_replace("", self._pattern, "")
        except tf.errors.InvalidArgumentError as error:
            raise UnsupportedRegexError(
                "nested repetition counts that exceed the limit of RE2"
            ) from error
        units: set[tuple[int, ...]] = {(_BARRIER,)}
        for node in walk_tree(self._tree, in_lookarounds=False):
            if isinstance(node, Repetition) and node.maximum is None:
                sets = [n for n in walk_tree(node.item, False) if isinstance(n, CharacterSet)]
                repeated = [self._list_classes(members) for members in sets]
                units.add(tuple(classes[0] for classes in repeated if classes))
                units.update(
                    itertools.product({c for class_ids in repeated for c in class_ids}, repeat=2)
                )
        self._extend_prefixes(self._tree, [()], units)
        probe_texts = [[_BARRIER, *unit * linear_time.PROBE_REPETITIONS] for unit in units]
        classes = tf.constant([*itertools.chain(*probe_texts), _BARRIER], tf.uint8)
        encoded = self._insert_flag_bytes(classes).numpy().tobytes()
        if linear_time.is_quadratic(class_tree, encoded.split(bytes([_BARRIER]))):
            raise UnsupportedRegexError(
                "a repetition that would be read again for each match within it"
            )

    def _extend_prefixes(
        self, node: Node, prefixes: list[tuple[int, ...]], units: set[tuple[int, ...]]
    ) -> list[tuple[int, ...]]:
        """Returns sample texts that reach the end of `node` after one of `prefixes`.

        Each sample that enters an unbounded repetition is added to `units`.
        """
        match node:
            case CharacterSet():
                classes = self._list_classes(node)
                sample_classes = dict.fromkeys(classes[:2] + classes[-1:])
                prefixes = [
                    (*prefix, class_id) for class_id in sample_classes for prefix in prefixes
                ]
            case Concatenation(items):
                for item in items:
                    prefixes = self._extend_prefixes(item, prefixes, units)
            case Alternation(items):
                prefixes = [
                    prefix
                    for item in items
                    for prefix in self._extend_prefixes(item, prefixes, units)
                ]
            case Repetition(item, minimum, maximum):
                entered = self._extend_prefixes(item, prefixes, units)
                if maximum is None:
                    units.update(filter(None, [*prefixes, *entered]))
                if minimum > 1 and entered:
                    sample = entered[0][len(prefixes[0]) :]
                    entered = [prefix + sample * (minimum - 1) for prefix in entered]
                prefixes = entered if minimum else [*prefixes, *entered]
        return list(dict.fromkeys(prefixes))[:_MAX_PREFIXES]


def _starts_like_dot_star(node: Node) -> bool:
    """Returns whether `node` starts with a greedy `.*` or `.+`.

    Oniguruma tries such a pattern only at line starts, regardless of its lookarounds.
    """
    match node:
        case Alternation(items):
            return all(map(_starts_like_dot_star, items))
        case Concatenation(items):
            consuming_items = [item for item in items if not isinstance(item, Lookaround)]
            return (
                len(items) > 1
                and bool(consuming_items)
                and _starts_like_dot_star(consuming_items[0])
            )
        case Repetition(item, _, None, "greedy"):
            return item in (ANY, ~CharacterSet.from_characters("\n"))
    return False


def _build_symbol_set(symbols: Iterable[int]) -> CharacterSet:
    return CharacterSet.from_characters(map(chr, symbols))


def _count_adjacent_lookarounds(node: Node) -> tuple[int, int, int, int | None]:
    """Returns the maximum counts of lookarounds with no consumed character between them.

    The four counts are for the start of `node`, its end, any position, and an empty match. The last
    is None if `node` always consumes a character.
    """
    match node:
        case CharacterSet():
            return 0, 0, 0, None
        case Lookaround():
            return 1, 1, 1, 1
        case Repetition(item, minimum, maximum):
            leading, trailing, inner, empty_count = _count_adjacent_lookarounds(item)
            inner = inner if maximum == 1 else max(inner, trailing + leading)
            return leading, trailing, inner, empty_count if minimum else empty_count or 0
        case Alternation(items):
            leading_counts, trailing_counts, inner_counts, empty_counts = zip(
                *map(_count_adjacent_lookarounds, items), strict=True
            )
            nullable_counts = [count for count in empty_counts if count is not None]
            return (
                max(leading_counts),
                max(trailing_counts),
                max(inner_counts),
                max(nullable_counts, default=None),
            )
    leading, trailing, inner, empty_count = 0, 0, 0, 0
    for item in node.items:
        next_leading, next_trailing, next_inner, next_empty = _count_adjacent_lookarounds(item)
        inner = max(inner, next_inner, trailing + next_leading)
        leading = leading if empty_count is None else max(leading, empty_count + next_leading)
        trailing = (
            next_trailing if next_empty is None else max(next_trailing, trailing + next_empty)
        )
        empty_count = (
            None if empty_count is None or next_empty is None else empty_count + next_empty
        )
    return leading, trailing, inner, empty_count
