"""Keeps users' data from producing control tokens, by passing placeholders through a template."""

import re
import secrets
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from keras_tok.ops.core.re2 import format_longest_match

# A sentinel is this random number, a digit for its type and a 7-digit value. Digits survive JSON,
# `repr` and changes of case, and no data holds the number by chance. Its only 9 is its first
# digit, so adjacent digits cannot shift a match.
_NONCE = "9" + "".join(secrets.choice("012345678") for _ in range(23))
_PLACEHOLDER_TYPE = 0


def format_sentinel(sentinel_type: int, value: int = 0) -> str:
    return f"{_NONCE}{sentinel_type}{value:07}"


def compile_sentinel_pattern(*sentinel_types: int) -> re.Pattern[str]:
    """Returns a pattern whose groups are a sentinel's type and its value."""
    return re.compile(f"{_NONCE}([{''.join(map(str, sentinel_types))}])([0-9]{{7}})")


PLACEHOLDER_PATTERN = compile_sentinel_pattern(_PLACEHOLDER_TYPE)


def format_token_pattern(tokens: Collection[str]) -> str:
    """Returns a Python regex for the longest of `tokens` at a position."""
    return format_longest_match(tokens, escape=re.escape) if tokens else "(?!)"


class Escaper:
    """Replaces the first character of each control token in a string with a placeholder.

    Args:
        control_tokens: The tokens to escape.
        allowed_tokens: Control tokens to leave as they are.
    """

    def __init__(self, control_tokens: Collection[str], allowed_tokens: Collection[str] = ()):
        self._allowed_tokens = frozenset(allowed_tokens)
        self._pattern = re.compile(format_token_pattern(control_tokens))
        self._prefixes = {token[:end] for token in control_tokens for end in range(1, len(token))}
        self._max_token_length = max(map(len, control_tokens), default=0)
        self._first_characters = {token[0] for token in control_tokens}

    def escape_data(self, value: Any) -> Any:
        """Returns a copy of plain data with every string escaped, dict keys included."""
        if isinstance(value, str):
            if value.isascii() and value.isprintable():
                return self.escape_content(value)
            # A normalizer may turn "＜|end|＞" into a token, and only contents are matched as
            # untrusted as a whole. So whatever could start a token is escaped.
            starts = (
                index
                for index, character in enumerate(value)
                if unicodedata.normalize("NFKC", character)[0] in self._first_characters
            )
            return _insert_placeholders(value, starts)
        if isinstance(value, dict):
            return {self.escape_data(key): self.escape_data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.escape_data, value))
        return value

    def escape_content(self, text: str) -> str:
        if not any(map(text.__contains__, self._first_characters)):
            return text
        starts = {*self._find_tokens(text), *self._find_trailing_prefixes(text)}
        return _insert_placeholders(text, sorted(starts))

    def _find_tokens(self, text: str) -> Iterator[int]:
        position = 0
        while match := self._pattern.search(text, position):
            if match[0] not in self._allowed_tokens:
                yield match.start()
            position = match.start() + 1  # Tokens may overlap.

    def _find_trailing_prefixes(self, text: str) -> Iterator[int]:
        """The next string in the output might complete a token that starts at the end of `text`."""
        end = len(text.rstrip())
        for start in range(max(end - self._max_token_length, 0), end):
            if text[start] in self._first_characters and text[start:end] in self._prefixes:
                yield start


def _insert_placeholders(text: str, positions: Iterable[int]) -> str:
    pieces, end = [], 0
    for position in positions:
        pieces += [text[end:position], format_sentinel(_PLACEHOLDER_TYPE, ord(text[position]))]
        end = position + 1
    return "".join([*pieces, text[end:]])


def unescape(text: str) -> str:
    return PLACEHOLDER_PATTERN.sub(lambda match: chr(int(match[2])), text)
