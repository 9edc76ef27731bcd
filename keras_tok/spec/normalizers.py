"""Normalizers edit text before pre-tokenization. Their semantics match `tokenizers`."""

from dataclasses import dataclass

SPACE_SYMBOL = "▁"


@dataclass(frozen=True)
class UnicodeNormalization:
    form: str  # NFC, NFD, NFKC or NFKD.


@dataclass(frozen=True)
class Lowercase:
    pass


@dataclass(frozen=True)
class StripAccents:
    pass


@dataclass(frozen=True)
class Nmt:
    """Removes control characters, and replaces other whitespace characters with spaces."""


@dataclass(frozen=True)
class BertNormalizer:
    clean_text: bool = True
    handle_chinese_chars: bool = True
    strip_accents: bool = False
    lowercase: bool = False


@dataclass(frozen=True)
class Precompiled:
    """A SentencePiece table of normalization rules."""

    charsmap: str  # Base64-encoded.
    protected: tuple[str, ...] = ()  # User-defined pieces, which no rule changes.


@dataclass(frozen=True)
class Replace:
    pattern: str
    content: str
    is_regex: bool = False


@dataclass(frozen=True)
class Prepend:
    prefix: str
    to_rows: bool = True  # If false, only the text after an added token gets the prefix.


@dataclass(frozen=True)
class Strip:
    left: bool = True
    right: bool = True


type Normalizer = (
    UnicodeNormalization
    | Lowercase
    | StripAccents
    | Nmt
    | BertNormalizer
    | Precompiled
    | Replace
    | Prepend
    | Strip
)

SPACES_TO_SYMBOLS = Replace(" ", SPACE_SYMBOL)
