"""Fast paths for two common cases: BERT's pre-tokenizer, and SentencePiece."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.arrays import find_indices, shift_right, take
from keras_tok.ops.core.character_map import STRAY_BYTE, CharacterMap
from keras_tok.ops.core.reserved_bytes import NUL_PLACEHOLDER, ROW_BREAK, USER_TOKEN
from keras_tok.ops.core.text import MARKER_ENDS, SPACE, Text
from keras_tok.ops.pre_tokenizers.words import Words, is_beside_marker
from keras_tok.spec.pre_tokenizers import WHITESPACE_SPLIT, PreTokenizer, SplitAtClass

# Surrounds each marker with spaces, as a table for `CharacterMap`.
_MARKER_SPACING = {
    **{STRAY_BYTE + byte: f" {STRAY_BYTE + byte:c}" for byte in range(USER_TOKEN, ROW_BREAK + 1)},
    **{STRAY_BYTE + byte: f"{STRAY_BYTE + byte:c} " for byte in MARKER_ENDS},
}


def list_isolated_code_points(steps: Sequence[PreTokenizer]) -> np.ndarray:
    """Returns the characters that are words of their own, for a `WhitespacePreTokenizer`."""
    members = [
        unicode.get_class_members(step.characters)
        for step in steps
        if isinstance(step, SplitAtClass) and step != WHITESPACE_SPLIT
    ]
    return np.concatenate([np.zeros(0, np.int32), *members])


class WhitespacePreTokenizer:
    """Splits at whitespace and isolates single characters, with one `StringSplit` op.

    The map from `build_spacing_map` must be applied first. It can share a pass with normalizers.
    """

    @staticmethod
    def supports(pre_tokenizers: Sequence[PreTokenizer]) -> bool:
        return WHITESPACE_SPLIT in pre_tokenizers and all(
            step == WHITESPACE_SPLIT
            or (
                isinstance(step, SplitAtClass)
                and step.behavior == "Isolated"
                and step.characters != "whitespace"
            )
            for step in pre_tokenizers
        )

    @staticmethod
    @functools.cache
    def build_spacing_map(steps: tuple[SplitAtClass, ...]) -> CharacterMap:
        """Returns a map that separates all words with spaces, and leaves no other whitespace."""
        spacing_map = CharacterMap.from_classes(whitespace=" ").compose(
            CharacterMap.from_mapping(_MARKER_SPACING)
        )
        isolated = list_isolated_code_points(steps)
        if not isolated.size:
            return spacing_map
        return spacing_map.compose(CharacterMap.surround_with_spaces(isolated))

    def __call__(self, text: Text) -> tuple[Text, Words]:
        """Splits at spaces: " Hi ,  you " -> "Hi", ",", "you" """
        strings = tf.raw_ops.StringSplit(input=tf.reshape(text.string, [1]), delimiter=" ").values
        is_space = tf.equal(text.bytes, SPACE)
        return text, Words(strings, find_indices(shift_right(is_space) & ~is_space))


class FragmentPreTokenizer:
    """Splits next to an ASCII character wherever no token contains the two adjacent bytes.

    The token ids do not change, and short fragments hit the whole-word lookup table far more often.
    Consecutive unknown characters fuse into one token unless `byte_fallback` is true, so without it
    a split point must be adjacent to a known character.
    """

    def __init__(
        self, tokens: Sequence[str], split_before_spaces: bool, byte_fallback: bool
    ) -> None:
        token_bytes = np.frombuffer(b"\xff".join(map(str.encode, tokens)), np.uint8)
        is_spanned = np.zeros((256, 256), bool)
        is_spanned[token_bytes[:-1], token_bytes[1:]] = True
        is_spanned[ord(NUL_PLACEHOLDER), :] = is_spanned[:, ord(NUL_PLACEHOLDER)] = True
        known_characters = {token for token in tokens if len(token) == 1}
        splittable_bytes = [
            byte for byte in range(1, 0x80) if byte_fallback or chr(byte) in known_characters
        ]
        is_split_point = np.zeros((256, 256), bool)
        is_split_point[splittable_bytes, :] = is_split_point[:, splittable_bytes] = True
        is_split_point &= ~is_spanned
        is_split_point[:, SPACE] |= split_before_spaces
        self.is_split_point = is_split_point  # By the byte before and the byte after.
        self._table = tf.constant(is_split_point.ravel())

    def __call__(self, text: Text) -> tuple[Text, Words]:
        """Splits into fragments: " Hi, you" -> " Hi", ",", " you" """
        text_bytes = tf.cast(text.bytes, tf.int32)
        is_start = take(self._table, shift_right(text_bytes) * 256 + text_bytes)
        return text, Words.from_starts(text, find_indices(is_start | is_beside_marker(text)))
