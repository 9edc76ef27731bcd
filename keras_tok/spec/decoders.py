"""Decoders convert tokens to text. Without a decoder, tokens are joined with spaces."""

from dataclasses import dataclass

from keras_tok.spec.normalizers import Replace


@dataclass(frozen=True)
class WordPieceDecoder:
    """Prepends a space to each token without `prefix`. Never cleans up punctuation spacing."""

    prefix: str = "##"


@dataclass(frozen=True)
class BPEDecoder:
    """Replaces `suffix` with a space, except in the last token."""

    suffix: str = "</w>"


@dataclass(frozen=True)
class MetaspaceDecoder:
    replacement: str
    drops_in_first_token: bool = True


@dataclass(frozen=True)
class CTCDecoder:
    """Removes consecutive duplicate tokens, and then `pad_token`."""

    pad_token: str
    word_delimiter: str = ""  # Replaced with a space.


@dataclass(frozen=True)
class ByteLevelDecoder:
    """Decodes each character to a byte, and concatenates the tokens."""


@dataclass(frozen=True)
class ByteFallback:
    """Decodes tokens such as <0x41> to bytes."""


@dataclass(frozen=True)
class Fuse:
    """Concatenates all tokens into one, for the decoders that follow."""


@dataclass(frozen=True)
class StripDecoder:
    """Strips up to `start` leading and `stop` trailing `content` characters from each token."""

    content: str
    start: int = 0
    stop: int = 0


@dataclass(frozen=True)
class DropPrefixSpace:
    """Strips one leading space from the first token, unless it is an added token or a byte."""


type Decoder = (
    WordPieceDecoder
    | BPEDecoder
    | MetaspaceDecoder
    | CTCDecoder
    | ByteLevelDecoder
    | ByteFallback
    | Fuse
    | StripDecoder
    | DropPrefixSpace
    | Replace
)
