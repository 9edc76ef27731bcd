"""Builds protos that restrict tensorflow-text's SentencePiece kernels to segmentation.

They are serialized field by field, since the pieces are bytes and need not be valid UTF-8.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from keras_tok.ops.core.proto_schema import ModelProto, Piece

_BLOCK_SIZE = 256
_HAS_VALUE, _IS_VALUE = 1 << 8, 1 << 31  # Flags of a trie unit.
_HEADER = np.dtype(
    {
        "names": ["tag", "size", "score_tag", "score", "text_tag", "length"],
        "formats": ["u1", "<u4", "u1", "<f4", "u1", "<u4"],
    }
)


def build_kernel_proto(
    model_type: str,
    pieces: Sequence[bytes],
    scores: np.ndarray,
    rules: Mapping[bytes, bytes] | None = None,
) -> bytes:
    """Builds a proto in which piece i has id i. `pieces` must cover any input.

    Its only normalization is to replace the keys of `rules`, which have one or two bytes.
    """
    proto = ModelProto()
    proto.pieces.add(piece="<unk>", type=Piece.UNKNOWN)
    proto.trainer_spec.unk_id = -1  # The Unigram kernel then never considers the unknown piece.
    proto.trainer_spec.model_type = proto.trainer_spec.ModelType.Value(model_type)
    # The BPE kernel logs a message if there is no charsmap, so an empty one is written too.
    proto.normalizer_spec.precompiled_charsmap = _build_charsmap(rules or {})
    for option in ("add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces"):
        setattr(proto.normalizer_spec, option, False)
    return _serialize_pieces(pieces, scores) + proto.SerializeToString()


def _build_charsmap(rules: Mapping[bytes, bytes]) -> bytes:
    """Serializes `rules` as the size of a double-array trie, the trie, and the replacements.

    A unit holds its label byte, and the index of its block of children XORed with its own index.
    Its value, an offset into the replacements, is the unit at that index.
    """
    if not rules:
        return np.array([4 * _BLOCK_SIZE, 1 << 10, *[0] * 255], "<u4").tobytes() + b"\0"
    keys = np.array(list(rules), "S2").view(np.uint8).reshape(-1, 2)  # Padded with zeros.
    firsts, first_indices = np.unique(keys[:, 0].astype(np.int64), return_inverse=True)
    seconds = keys[:, 1].astype(np.int64)
    lengths = np.fromiter(map(len, rules.values()), np.int64) + 1
    values = _IS_VALUE | (np.cumsum(lengths) - lengths)

    # The blocks: the root, its children, the children of each first byte, the pairs' values.
    blocks = _BLOCK_SIZE * (2 + np.arange(len(firsts)))
    value_indices = blocks[-1] + _BLOCK_SIZE + np.arange(len(rules))
    units = np.full(value_indices[-1] // _BLOCK_SIZE * _BLOCK_SIZE + _BLOCK_SIZE, _IS_VALUE)
    units[0] = _BLOCK_SIZE << 10
    units[_BLOCK_SIZE + firsts] = ((_BLOCK_SIZE + firsts) ^ blocks) << 10 | firsts
    indices, is_pair = blocks[first_indices] + seconds, seconds > 0
    units[indices] = np.where(
        is_pair, (indices ^ value_indices) << 10 | _HAS_VALUE | seconds, values
    )
    units[value_indices] = values
    units[_BLOCK_SIZE + firsts[first_indices[~is_pair]]] |= _HAS_VALUE
    trie = np.concatenate([[4 * len(units)], units]).astype("<u4").tobytes()
    return trie + b"\0".join([*rules.values(), b""])


def _serialize_pieces(pieces: Sequence[bytes], scores: np.ndarray) -> bytes:
    """Serializes each piece as field 1 of a model, with the score in field 2, the text in 1."""
    lengths = np.fromiter(map(len, pieces), np.uint32, len(pieces))
    headers = np.zeros(len(pieces), _HEADER)
    headers["tag"], headers["score_tag"], headers["text_tag"] = 0x0A, 0x15, 0x0A
    headers["size"] = _encode_varints(lengths + _HEADER.itemsize - 5)
    headers["score"], headers["length"] = scores, _encode_varints(lengths)
    fields = zip(headers.view(f"V{_HEADER.itemsize}").tolist(), pieces, strict=True)
    return b"".join(itertools.chain.from_iterable(fields))


def _encode_varints(values: np.ndarray) -> np.ndarray:
    """Encodes each value as a varint padded to 4 bytes, so that all headers have the same size."""
    return np.bitwise_or.reduce([(values >> 7 * i & 0x7F) << 8 * i for i in range(4)]) | 0x808080
