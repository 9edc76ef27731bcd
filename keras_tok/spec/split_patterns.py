"""The named split patterns, with the equivalent variants that occur in tokenizer files."""

import re

from keras_tok.spec.pre_tokenizers import SplitByPattern

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LETTER_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _format_llama3_pattern(digits: str) -> str:
    words = rf"{_CONTRACTIONS}|{_LETTER_PREFIX}\p{{L}}+"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_WHITESPACE}"


def _format_o200k_pattern(digits: str, suffix: str) -> str:
    words = f"{_LETTER_PREFIX}{_UPPER}*{_LOWER}+{suffix}|{_LETTER_PREFIX}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_WHITESPACE}"


# A name resolves to its first variant, which has the same meaning in `tokenizers`.
PATTERNS_BY_NAME = {
    "gpt2": (
        r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
        r"'s|'t|'re|'ve|'m|'ll|'d| ?[\p{L}]+| ?[\p{N}]+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
        r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    ),
    "cl100k": (
        _format_llama3_pattern(r"\p{N}{1,3}").replace(_WHITESPACE, rf"\s+\z|{_WHITESPACE}"),
    ),
    "llama3": (
        _format_llama3_pattern(r"\p{N}{1,3}"),
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*"
        r"|\s*[\r\n]|\s+(?!\S)|\s+",
    ),
    "qwen2": (_format_llama3_pattern(r"\p{N}"),),
    "o200k": (_format_o200k_pattern(r"\p{N}{1,3}", f"{_CONTRACTIONS}?"),),
    "tekken": (_format_o200k_pattern(r"\p{N}", ""),),
}
NAMES_BY_PATTERN = {
    pattern: name for name, variants in PATTERNS_BY_NAME.items() for pattern in variants
}
# `$` and `{1,3}+` have a different meaning in the regex engine of `tokenizers`.
_NAMES_BY_TIKTOKEN_PATTERN = {
    r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s": "gpt2",
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s": "cl100k",
}
_CHARACTER_SET = r"\[\^?(?:\\.|\[(?:\\.|[^\]])*\]|[^\]])*\]"
_ATOM_AND_POSSESSIVE_COUNT = re.compile(
    rf"(\\[pP]\{{[^}}]*\}}|\\.|{_CHARACTER_SET}|.)(?:(\{{[\d,]+\}})\+)?"
)


def parse_split_pattern(pattern: str, *, as_tiktoken: bool = False) -> SplitByPattern:
    """Returns the pre-tokenizer for a pattern name or a regex.

    A regex has the syntax of `tokenizers`, or that of tiktoken if `as_tiktoken` is true.
    """
    if not isinstance(pattern, str) or (pattern.isidentifier() and pattern not in PATTERNS_BY_NAME):
        raise ValueError(
            f"Received split_pattern={pattern!r}. Expected a regex, or one of "
            f"{', '.join(PATTERNS_BY_NAME)}."
        )
    names_by_pattern = NAMES_BY_PATTERN | _NAMES_BY_TIKTOKEN_PATTERN
    name = pattern if pattern in PATTERNS_BY_NAME else names_by_pattern.get(pattern)
    if name:
        return SplitByPattern(PATTERNS_BY_NAME[name][0])
    if not as_tiktoken:
        return SplitByPattern(pattern)

    def convert_atom(match: re.Match[str]) -> str:
        atom = {"$": r"\z", "^": r"\A"}.get(match[1], match[1])
        return f"(?>{atom}{match[2]})" if match[2] else atom

    # tiktoken drops the text between matches.
    return SplitByPattern(_ATOM_AND_POSSESSIVE_COUNT.sub(convert_atom, pattern), "Removed", True)
