"""Pre-tokenizers split text into words. Each subdivides the words of the previous one."""

from dataclasses import dataclass
from typing import Literal

# How a pre-tokenizer treats the text that it matches.
BEHAVIORS = ("Removed", "Isolated", "Contiguous", "MergedWithPrevious", "MergedWithNext")
CHARACTER_CLASSES = ("whitespace", "punctuation", "digit", "word", "cjk")
PREPEND_SCHEMES = ("always", "first", "never")


@dataclass(frozen=True)
class WhitespaceOptions:
    """Whitespace handling between normalization and pre-tokenization.

    These options cover SentencePiece and the standard configurations of `Metaspace` and
    `ByteLevel`. Those two classes are slower, and are required only for other configurations.
    """

    escape_whitespace: bool = False  # Tokens encode a space as ▁.
    # Replaces each run with one space, and strips both ends.
    collapse_whitespace: Literal["spaces", "whitespace"] | None = None
    prefix_text: bool = False  # Prepends a space to the text.
    prefix_parts: bool = False  # Inserts a space after each pretrained added token.
    prefix_always: bool = False  # Adds the prefix even before an existing space.
    needs_first_character: bool = False  # No prefix if normalization removed the first character.


@dataclass(frozen=True)
class SplitAtClass:
    """Splits at each character of the Unicode class `characters`."""

    characters: str
    behavior: str = "Isolated"


@dataclass(frozen=True)
class SplitByPattern:
    pattern: str  # A regex in Oniguruma syntax, as in `tokenizers`.
    behavior: str = "Isolated"
    invert: bool = False  # Treats the text between matches as the matches.


@dataclass(frozen=True)
class SplitBeforeSpaces:
    """The splitting step of `Metaspace`. `WhitespaceOptions` describes its other steps."""


@dataclass(frozen=True)
class Metaspace:
    """Replaces spaces with `replacement`, and optionally prepends it and splits before it."""

    replacement: str
    prepend_scheme: str = "always"
    split: bool = True


@dataclass(frozen=True)
class ByteLevel:
    """Encodes each byte as a character, after an optional prefix space and GPT-2 split."""

    add_prefix_space: bool = False
    use_regex: bool = True


type PreTokenizer = SplitAtClass | SplitByPattern | SplitBeforeSpaces | Metaspace | ByteLevel

WHITESPACE_SPLIT = SplitAtClass("whitespace", "Removed")
BERT_SPLIT = (WHITESPACE_SPLIT, SplitAtClass("punctuation"))
