"""The initial units of BPE: bytes or characters.

In each class, `unit_strings[i]` is token i as a string with one character per unit, `symbols` maps
those characters to symbols, and `texts[i]` is the bytes of input text that token i covers.
"""

import itertools
from collections.abc import Sequence

import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.ops.core.arrays import (
    find_indices,
    select,
    shift_left,
    shift_right,
    splice,
    take,
    take_rows,
)
from keras_tok.ops.core.reserved_bytes import SEPARATOR
from keras_tok.ops.core.text import Text
from keras_tok.ops.models.symbols import FIRST_BYTE, FIRST_TOKEN, WORD_END, join_words
from keras_tok.spec import BPE, byte_alphabet

_FIRST_CODE_POINT = 0x10000  # Above the surrogates, so that consecutive code points are valid.


class ByteUnits:
    def __init__(self, tokens: Sequence[str]) -> None:
        self.texts = byte_alphabet.decode_tokens(tokens)
        self.unit_strings = [t if text else "" for t, text in zip(tokens, self.texts, strict=True)]
        self.symbols = {c: FIRST_BYTE + byte for byte, c in enumerate(byte_alphabet.ALPHABET)}
        self.token_ids: list[int] = []  # The unit tokens that need a symbol other than a byte's.
        self.partial_ids: set[int] = set()  # The tokens that cannot be a whole word.

    def __call__(self, words: tf.Tensor) -> tf.Tensor:
        """Splits words into units: ["ab", "c"] -> [WORD_END, a, b, WORD_END, c, WORD_END]"""
        # In uint8, the separator overflows to `WORD_END`.
        return tf.cast(
            tf.io.decode_raw(join_words(words, SEPARATOR), tf.uint8) + FIRST_BYTE, tf.int32
        )


class CharacterUnits:
    """Splits words into characters, or into bytes for a character that has no token."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.texts, self.unit_strings = [token.encode() for token in tokens], list(tokens)
        self.token_ids = [token_id for token_id, token in enumerate(tokens) if len(token) == 1]
        self.symbols = {tokens[i]: symbol for symbol, i in enumerate(self.token_ids, FIRST_TOKEN)}
        self.partial_ids: set[int] = set()
        self._table = unicode.CodePointTable.from_mapping(
            {ord(c): s for c, s in self.symbols.items()}
        )

    def __call__(self, words: tf.Tensor) -> tf.Tensor:
        text = Text.join(words)
        starts, code_points = text.decode_characters()
        units = self._look_up_units(code_points)  # A marker has no entry, so it maps to `WORD_END`.
        unknown_indices = find_indices(
            tf.equal(units, WORD_END) & (code_points < unicode.CODE_POINT_COUNT)
        )
        unknown_bytes, row_splits = take_rows(text.bytes, starts, unknown_indices)
        byte_symbols = tf.cast(unknown_bytes, tf.int32) + FIRST_BYTE
        return splice(
            units,
            unknown_indices,
            unknown_indices + 1,
            byte_symbols,
            row_splits,
            tf.range(tf.size(unknown_indices)),
        )[0]

    def _look_up_units(self, code_points: tf.Tensor) -> tf.Tensor:
        return self._table[code_points]


class AffixedUnits(CharacterUnits):
    """Treats a character as a distinct unit when it carries the subword prefix or word suffix."""

    def __init__(self, tokens: Sequence[str], model: BPE) -> None:
        self._prefix, self._suffix = model.continuing_subword_prefix, model.end_of_word_suffix
        parsed = list(map(self._parse_token, tokens))
        units = [entry for entry in parsed if len(entry[0]) == 1]
        characters = {unit: chr(_FIRST_CODE_POINT + index) for index, unit in enumerate(units)}

        def encode_units(text: str, continues: bool, ends: bool) -> str:
            keys = [
                (c, bool(self._prefix) and (continues or i > 0), ends and i == len(text) - 1)
                for i, c in enumerate(text)
            ]
            has_all_units = characters.keys() >= {*keys}
            return "".join(map(characters.__getitem__, keys)) if has_all_units else ""

        super().__init__([encode_units(*entry) for entry in parsed])
        self.texts = [text.encode() for text, _, _ in parsed]
        self.partial_ids = {
            token_id
            for token_id, (_, continues, ends) in enumerate(parsed)
            if continues or (self._suffix and not ends)
        }
        self._tables = {
            affixes: unicode.CodePointTable.from_mapping(
                {
                    ord(unit[0]): self.symbols[characters[unit]]
                    for unit in units
                    if unit[1:] == affixes
                }
            )
            for affixes in itertools.product((False, True), repeat=2)
        }
        self._check_merges(tokens, model)

    def _parse_token(self, token: str) -> tuple[str, bool, bool]:
        """Returns a token's text, whether it continues a word and whether it ends one."""
        text = token.removeprefix(self._prefix) or token
        stem = text.removesuffix(self._suffix) or text
        return stem, text != token, stem != text

    def _check_merges(self, tokens: Sequence[str], model: BPE) -> None:
        strings_by_token = dict(zip(tokens, self.unit_strings, strict=True))
        for left, right in zip(model.merges[::2], model.merges[1::2], strict=True):
            product = tokens[left] + tokens[right][len(self._prefix) :]
            parts = self.unit_strings[left], self.unit_strings[right]
            if all(parts) and strings_by_token.get(product, "".join(parts)) != "".join(parts):
                raise ValueError(
                    f"The model 'BPE' has a merge whose product {product!r} is ambiguous with "
                    f"continuing_subword_prefix={self._prefix!r} or "
                    f"end_of_word_suffix={self._suffix!r}. That is not supported."
                )

    def _look_up_units(self, code_points: tf.Tensor) -> tf.Tensor:
        is_marker = code_points >= unicode.CODE_POINT_COUNT
        continues = ~shift_right(is_marker) & bool(self._prefix)
        ends = shift_left(is_marker) & bool(self._suffix)
        tables = self._tables
        initial_units, continuing_units = (
            tf.where(
                ends, tables[prefixed, True][code_points], tables[prefixed, False][code_points]
            )
            for prefixed in (False, True)
        )
        return tf.where(continues, continuing_units, initial_units)


class UnitFilter:
    """Drops the bytes that have no token, as `tokenizers` does before merging."""

    def __init__(self, byte_ids: Sequence[int]) -> None:
        self._is_kept = tf.constant([True, *(token_id >= 0 for token_id in byte_ids), True])

    def __call__(self, units: tf.Tensor) -> tf.Tensor:
        return select(units, take(self._is_kept, tf.minimum(units, FIRST_TOKEN)))


def build_units(model: BPE, tokens: Sequence[str]) -> ByteUnits | CharacterUnits:
    if model.byte_level:
        return ByteUnits(tokens)
    is_affixed = model.continuing_subword_prefix or model.end_of_word_suffix
    return AffixedUnits(tokens, model) if is_affixed else CharacterUnits(tokens)
