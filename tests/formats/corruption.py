"""Seeded functions that corrupt the contents of a file."""

import copy

UNEXPECTED_VALUES = [
    *(None, True, False, 0, 1, -1, 2**31, 2**64, 0.5, float("nan"), float("inf")),
    *("", "a", " ", "▁", "\0", "\ud800", "[UNK]", "ByteLevel", "Sequence", [], [[]], ["a"], {}),
    {"type": "NFC"},
]


def corrupt_bytes(data, generator, start=0):
    """Truncates `data`, or changes, deletes, repeats or inserts a few bytes at or after `start`."""
    index = generator.randrange(start, len(data))
    end = index + generator.randint(1, 12)
    return generator.choice(
        [
            data[:index],
            data[:index] + data[end:],
            data[:end] + data[index:],
            data[:index] + generator.randbytes(end - index) + data[index:],
            data[:index] + generator.randbytes(end - index) + data[end:],
            data[:index] + bytes([data[index] ^ 1 << generator.randrange(8)]) + data[index + 1 :],
        ]
    )


def corrupt_json(value, generator):
    """Deletes one item or sets it to an unexpected value. Returns the result and a description."""
    value = copy.deepcopy(value)
    path = generator.choice(list(_iterate_paths(value, generator)))
    parent = value
    for key in path[:-1]:
        parent = parent[key]
    if generator.random() < 0.2:
        del parent[path[-1]]
        return value, f"deleted {path}"
    parent[path[-1]] = generator.choice(UNEXPECTED_VALUES)
    return value, f"set {path} to {parent[path[-1]]!r}"


def _iterate_paths(value, generator):
    """Yields the path to each item.

    A long container contributes only two items, or nearly every mutation would be in the
    vocabulary.
    """
    if isinstance(value, dict | list):
        keys = list(value if isinstance(value, dict) else range(len(value)))
        for key in keys if len(keys) < 12 else generator.sample(sorted(keys), 2):
            yield (key,)
            yield from ((key, *rest) for rest in _iterate_paths(value[key], generator))
