"""The printable character that represents each byte in a byte-level vocabulary."""

import itertools
from collections.abc import Sequence

import numpy as np

_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_unused_code_points = itertools.count(0x100)
ALPHABET = "".join(
    chr(byte if byte in _PRINTABLE else next(_unused_code_points)) for byte in range(256)
)

# The last element is for all code points above the alphabet.
_BYTES = np.full(ord(max(ALPHABET)) + 2, -1, np.int16)
_BYTES[list(map(ord, ALPHABET))] = range(256)


def encode_bytes(data: bytes) -> str:
    """Encodes bytes in the alphabet: b" a" -> "Ġa" """
    return data.decode("latin-1").translate(ALPHABET)


def decode_tokens(tokens: Sequence[str]) -> list[bytes]:
    """Decodes tokens to bytes: ["Ġa", "茶"] -> [b" a", b""]

    A token with a character outside the alphabet decodes to b"".
    """
    code_points = np.frombuffer("".join(tokens).encode("utf-32-le", "surrogatepass"), np.uint32)
    values = _BYTES.take(code_points, mode="clip")
    row_splits = np.cumsum([0, *map(len, tokens)])
    starts, ends = row_splits[:-1], row_splits[1:].copy()
    invalid_indices = np.searchsorted(ends, np.flatnonzero(values < 0), side="right")
    ends[invalid_indices] = starts[invalid_indices]
    data = values.astype(np.uint8).tobytes()
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
