"""Builds the op for each pre-tokenizer of a spec. Each maps `Boundaries` to `Boundaries`."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.arrays import (
    build_mask,
    build_ranges,
    compute_row_ids,
    compute_row_splits,
    convert_bytes_to_string,
    find_indices,
    repeat,
    scatter,
    select,
    shift_right,
    take,
    take_rows,
)
from keras_tok.ops.core.character_classes import CharacterClasses
from keras_tok.ops.core.character_map import CharacterMap
from keras_tok.ops.core.reserved_bytes import USER_TOKEN
from keras_tok.ops.core.text import MARKER_SIZE, SPACE, Text, is_character_start
from keras_tok.ops.core.translation import Translation
from keras_tok.ops.pre_tokenizers import known_patterns
from keras_tok.ops.pre_tokenizers.words import Boundaries, Words, is_beside_marker
from keras_tok.ops.regex.compiler import compile_regex
from keras_tok.spec import byte_alphabet, split_patterns
from keras_tok.spec.pre_tokenizers import (
    ByteLevel,
    Metaspace,
    PreTokenizer,
    SplitAtClass,
    SplitBeforeSpaces,
    SplitByPattern,
)

type PreTokenizerStep = Callable[[Boundaries], Boundaries]

_OTHER, _MEMBER = 1, 2


class PreTokenizerSequence:
    """Applies pre-tokenizers in order. Returns the text, which some of them edit, and its words."""

    def __init__(self, pre_tokenizers: Sequence[PreTokenizer]) -> None:
        self._steps = [
            step
            for index, stage in enumerate(pre_tokenizers)
            for step in _build_steps(stage, is_first=not index)
        ]

    def __call__(self, text: Text) -> tuple[Text, Words]:
        """Splits `text`: "Hi, you" -> "Hi", ",", "you" at whitespace and punctuation."""
        if not self._steps:
            return text, Words.from_starts(text, find_indices(is_beside_marker(text)))
        boundaries = Boundaries(text)
        for step in self._steps:
            boundaries = step(boundaries)
        return boundaries.text, boundaries.to_words()


def _build_steps(stage: PreTokenizer, is_first: bool = False) -> Iterator[PreTokenizerStep]:
    match stage:
        case SplitAtClass(characters, behavior):
            yield _build_character_split(unicode.get_class_members(characters).tolist(), behavior)
        case SplitByPattern():
            known_step = known_patterns.build_known_pre_tokenizer(stage, is_first)
            yield known_step or _build_regex_split(stage)
        case SplitBeforeSpaces():
            yield _build_character_split([SPACE], "MergedWithNext")
        case Metaspace(replacement, scheme, split):
            translate = Translation(CharacterMap.from_mapping({SPACE: replacement}))
            yield lambda boundaries: boundaries._replace(text=translate(boundaries.text))
            if scheme != "never":
                yield functools.partial(
                    _prepend_to_words, prefix=replacement, only_first=scheme == "first"
                )
            if split:
                yield _build_character_split([ord(replacement)], "MergedWithNext")
        case ByteLevel(add_prefix_space, use_regex):
            if add_prefix_space:
                yield functools.partial(_prepend_to_words, prefix=" ", only_first=False)
            if use_regex:
                yield from _build_steps(split_patterns.parse_split_pattern("gpt2"))
            yield _encode_bytes


def _build_character_split(code_points: list[int], behavior: str) -> PreTokenizerStep:
    kept = "".join(map(chr, set(range(SPACE, 0x7F)).difference(code_points)))
    classes = CharacterClasses.from_members(_OTHER, _OTHER, [(code_points, _MEMBER)], kept)

    def split_words(boundaries: Boundaries) -> Boundaries:
        is_match = tf.equal(tf.io.decode_raw(classes(boundaries.text), tf.uint8), _MEMBER)
        return boundaries.split(is_match | shift_right(is_match), is_match, behavior)

    return split_words


def _build_regex_split(stage: SplitByPattern) -> PreTokenizerStep:
    regex = compile_regex(stage.pattern)
    # A zero-width match still ends a run of unmatched text.
    is_isolated = regex.is_zero_width and stage.behavior == "Contiguous"

    def split_words(boundaries: Boundaries) -> Boundaries:
        starts, ends = regex.find(boundaries.text, boundaries.is_start)
        is_marker = boundaries.get_first_bytes() >= USER_TOKEN
        is_match_start, is_match_end = (
            build_mask(indices, tf.size(is_marker)) for indices in (starts, ends)
        )
        is_match = build_mask(build_ranges(starts, ends)[0], tf.size(is_marker))
        is_match = ~(is_match | is_marker) if stage.invert else is_match
        behavior = "Isolated" if is_isolated else stage.behavior
        return boundaries.split(is_match_start | is_match_end, is_match, behavior)

    return split_words


def _prepend_to_words(boundaries: Boundaries, prefix: str, only_first: bool) -> Boundaries:
    """Prepends `prefix`, one character, to each word: "a", " b" -> " a", " b"

    Words that start with `prefix` or follow a user-added token are unchanged.
    """
    text, first_bytes = boundaries.text, boundaries.get_first_bytes()
    is_word = boundaries.get_start_mask() & (first_bytes < USER_TOKEN)
    word_indices = find_indices(is_word & tf.not_equal(shift_right(first_bytes), USER_TOKEN))
    starts = take(text.find_character_starts(), word_indices)
    needs_prefix = tf.not_equal(text.get_substrings(starts, starts + len(prefix.encode())), prefix)
    if only_first:
        needs_prefix &= text.is_from_row_start(starts)
    word_indices, starts = select(word_indices, needs_prefix), select(starts, needs_prefix)
    counts = scatter(2, word_indices, tf.size(first_bytes), 1)
    return boundaries.expand(
        text.edit(starts, starts, prefix.encode()), compute_row_ids(compute_row_splits(counts))
    )


def _encode_bytes(boundaries: Boundaries) -> Boundaries:
    """Encodes text in the byte-level alphabet, except for markers: " é" -> "ĠÃ©" """
    text = boundaries.text
    is_marker = text.bytes >= USER_TOKEN
    in_marker = functools.reduce(
        tf.logical_or, [shift_right(is_marker, steps) for steps in range(1, MARKER_SIZE)]
    )
    # Rows 0 to 255 encode a byte, and rows 256 to 511 leave it unchanged.
    table = [c.encode() for c in byte_alphabet.ALPHABET] + [bytes([b]) for b in range(256)]
    new_bytes, row_splits = take_rows(
        np.frombuffer(b"".join(table), np.uint8),
        compute_row_splits(tf.constant(list(map(len, table)))),
        tf.cast(text.bytes, tf.int32) + 256 * tf.cast(is_marker | in_marker, tf.int32),
    )
    alignments = None if text.alignments is None else repeat(text.alignments, row_splits)
    character_indices = tf.cumsum(tf.cast(is_character_start(text.bytes), tf.int32)) - 1
    return boundaries.expand(
        Text(convert_bytes_to_string(new_bytes), alignments), select(character_indices, ~in_marker)
    )
