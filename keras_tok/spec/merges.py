"""Derives BPE merges from a vocabulary alone."""

from collections.abc import Container, Iterable, Iterator


def enumerate_merges(
    tokens: Iterable[str], vocabulary: Container[str]
) -> Iterator[tuple[str, str, str]]:
    """Yields each way to concatenate one of `tokens` from two of `vocabulary`.

    ["abc"], {"a", "ab", "bc", "c"} -> ("abc", "a", "bc"), ("abc", "ab", "c")
    """
    return (
        (token, left, right)
        for token in tokens
        for index in range(1, len(token))
        if (right := token[index:]) in vocabulary and (left := token[:index]) in vocabulary
    )
