"""Implements `str.translate` as one op.

The kernel of tensorflow-text's `FastBertNormalizer` replaces each character by table lookup, and
accepts an arbitrary table.
"""

import math
from string import ascii_letters

import flatbuffers
import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_tok.ops.core.arrays import take
from keras_tok.ops.core.character_map import STRAY_BYTE, UNCHANGED, CharacterMap
from keras_tok.ops.core.text import Text, check_growth

MAX_REPLACEMENT_BYTES = 63

_FAN_OUT = 64  # A continuation byte holds six bits.
_LEAD_BYTES = (range(0x80), range(0xC0, 0xE0), range(0xE0, 0xF0), range(0xF0, 0xF5))
_INVALID_LEAD_BYTES = np.array([*range(0x80, 0xC2), *range(0xF5, 0x100)])
_ROOT, _VALUES = 256, 512  # The trie offsets of the root's children and of the values.
_IS_LEAF, _IS_REPLACED, _IS_VALUE = 1 << 8, 1 << 30, 1 << 31


class Translation:
    """Applies a `CharacterMap`.

    The input must not contain a character whose replacement exceeds `MAX_REPLACEMENT_BYTES`.
    """

    def __init__(self, table: CharacterMap) -> None:
        pool, starts, lengths = table.encoded
        lengths = np.minimum(lengths, MAX_REPLACEMENT_BYTES)
        values = _IS_REPLACED | starts << 6 | lengths
        # A trie cannot hold NUL, so the model has a field for it.
        nul_value = 0 if table.indices[0] == UNCHANGED else values[table.indices[0]]
        model = _build_kernel_model(_build_trie(table.indices, values), nul_value, pool)
        self._kernel = tensorflow_text.FastBertNormalizer(model_buffer=tf.constant(model))
        self._lowercases_ascii = all(
            table[ord(letter)] == letter.lower() for letter in ascii_letters
        )
        indices_by_byte_count = np.split(table.indices, (0x80, 0x800, 0x10000))
        self._growth_factor = max(
            math.ceil(lengths[indices[indices != UNCHANGED]].max(initial=0) / byte_count)
            for byte_count, indices in enumerate(indices_by_byte_count, 1)
        )

    def __call__(self, text: Text) -> Text:
        """Translates `text`: "ﬁN" -> "fin", with rules for "ﬁ" and "N"."""
        string = tf.reshape(check_growth(text.string, self._growth_factor), [1])
        if self._lowercases_ascii:  # The kernel is slow for each character that it replaces.
            string = tf.strings.lower(string)
        if text.alignments is None:
            return Text(tf.reshape(self._kernel.normalize(string), []))
        translated, source_indices = self._kernel.normalize_with_offsets(string)
        return _TranslatedText(tf.reshape(translated, []), text, source_indices.values)


class _TranslatedText(Text):
    """A translated text whose alignments are gathered on demand.

    `source_indices` holds each byte's index in `source_text`, followed by the end index. If only
    `get_alignments` is used, the gather of all alignments is pruned from the graph.
    """

    def __init__(self, string: tf.Tensor, source_text: Text, source_indices: tf.Tensor) -> None:
        super().__init__(string, source_text.get_alignments(source_indices[:-1]))
        self._source_text, self._source_indices = source_text, source_indices

    def get_alignments(self, indices: tf.Tensor) -> tf.Tensor:
        return self._source_text.get_alignments(take(self._source_indices, indices))


def _build_trie(indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Builds a double-array trie from UTF-8 sequences to values, in the darts-clone format.

    A unit holds its label byte, and the index of its value or children XORed with its own index.
    """
    first_block = (_VALUES + len(values)) // 256 * 256 + 256
    # Build from the last byte to the first, with one parent per 64 nodes. Deduplicate the blocks.
    levels = [np.add(indices, _VALUES, out=np.zeros_like(indices), where=indices != UNCHANGED)]
    blocks = {bytes(4 * _FAN_OUT): 0}
    for _ in _LEAD_BYTES[1:]:
        rows = levels[-1].reshape(-1, _FAN_OUT)
        (used_rows,) = np.nonzero(rows.any(1))
        row_keys = rows[used_rows].view(f"V{4 * _FAN_OUT}").ravel().tolist()
        block_ids = [blocks.setdefault(row, len(blocks)) for row in row_keys]
        parents = np.zeros(len(rows) + -len(rows) % _FAN_OUT, np.int32)
        parents[used_rows] = (first_block + _FAN_OUT * np.array(block_ids, np.int32)) ^ 0x80
        levels.append(parents)

    targets = np.concatenate(
        [np.zeros(first_block, int), np.frombuffer(b"".join(blocks), np.int32)]
    )
    for level, lead_bytes in zip(levels, _LEAD_BYTES, strict=True):
        targets[_ROOT + np.array(lead_bytes)] = level[: len(lead_bytes)]
    targets[_ROOT + _INVALID_LEAD_BYTES] = levels[0][STRAY_BYTE + _INVALID_LEAD_BYTES]

    unit_indices = np.arange(len(targets))
    labels = np.where(
        unit_indices < first_block, unit_indices % 256, 0x80 + unit_indices % _FAN_OUT
    )
    units = (unit_indices ^ targets) << 10 | (targets < first_block) * _IS_LEAF | labels
    units[targets == 0] = _IS_VALUE  # No label matches such a unit.
    units[0] = _ROOT << 10
    units[_VALUES : _VALUES + len(values)] = _IS_VALUE | values
    return units.astype(np.uint32)


def _build_kernel_model(trie: np.ndarray, nul_value: int, replacements: bytes) -> np.ndarray:
    """Serializes the flatbuffer defined by tensorflow-text's fast_bert_normalizer_model.fbs."""
    builder = flatbuffers.Builder(trie.nbytes + len(replacements) + 64)
    vectors = {1: builder.CreateNumpyVector(trie), 3: builder.CreateByteVector(replacements)}
    builder.StartObject(4)
    for field, vector in vectors.items():
        builder.PrependUOffsetTRelativeSlot(field, vector, 0)
    builder.PrependInt32Slot(2, int(nul_value), 0)
    builder.Finish(builder.EndObject())
    return np.frombuffer(builder.Output(), np.uint8)
