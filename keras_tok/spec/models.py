"""Models convert a word to tokens."""

import dataclasses
from typing import ClassVar


@dataclasses.dataclass(frozen=True)
class WordPiece:
    """Repeatedly selects the longest token that matches from the left."""

    token_count: int  # The model's tokens are the first `token_count` of the vocabulary.
    unknown_id: int
    suffix_indicator: str = "##"
    max_word_characters: int = 100

    # Constant values for the fields that only other models have.
    scores: ClassVar[tuple[float | None, ...]] = ()
    user_defined_ids: ClassVar[tuple[int, ...]] = ()
    ignore_merges: ClassVar[bool] = False
    byte_fallback: ClassVar[bool] = False
    sampling_alpha: ClassVar[float | None] = None


@dataclasses.dataclass(frozen=True)
class BPE:
    """Merges adjacent tokens, the best-ranked pair first.

    A merges file lists the pairs. SentencePiece and tiktoken instead score the tokens, and merge
    any two adjacent tokens whose concatenation is a token.
    """

    token_count: int
    merges: tuple[int, ...] = ()  # Left id, right id, left id, ...; the best pair first.
    scores: tuple[float | None, ...] = ()  # By id; None for a token that no text produces.
    byte_level: bool = True
    ignore_merges: bool = False  # A word that is in the vocabulary bypasses merging.
    user_defined_ids: tuple[int, ...] = ()  # Tokens that are matched first and never merged.
    unknown_id: int | None = None
    fuse_unknown: bool = True
    byte_fallback: bool = False
    continuing_subword_prefix: str = ""  # Prefix of a word's non-initial tokens, such as "##".
    end_of_word_suffix: str = ""  # Suffix of a word's last token, such as CLIP's "</w>".
    sampling_alpha: float | None = None  # The rate at which merges are skipped in training.


@dataclasses.dataclass(frozen=True)
class Unigram:
    """Selects the segmentation with the highest sum of scores."""

    scores: tuple[float | None, ...]  # By id; None for a token that no text produces.
    unknown_id: int
    byte_fallback: bool = False
    sampling_alpha: float | None = None  # The factor of the scores when training samples.

    user_defined_ids: ClassVar[tuple[int, ...]] = ()
    ignore_merges: ClassVar[bool] = False

    @property
    def token_count(self) -> int:
        return len(self.scores)


@dataclasses.dataclass(frozen=True)
class WordLevel:
    """Maps each word to one token, or to `unknown_id`."""

    token_count: int
    unknown_id: int
    fuse_unknown: bool = False  # Consecutive unknown words become one token.

    scores: ClassVar[tuple[float | None, ...]] = ()
    user_defined_ids: ClassVar[tuple[int, ...]] = ()
    ignore_merges: ClassVar[bool] = True
    byte_fallback: ClassVar[bool] = False
    sampling_alpha: ClassVar[float | None] = None


@dataclasses.dataclass(frozen=True)
class PieceLookup:
    """Segments with a SentencePiece model, then looks up each piece in a separate vocabulary.

    Marian and M2M100 use this. The vocabulary may omit a piece, or have one that the model omits.
    """

    token_count: int
    unknown_id: int
    is_bpe: bool  # Whether the segmenter is BPE rather than Unigram.
    pieces: tuple[str, ...]
    piece_scores: tuple[float, ...]
    target_pieces: tuple[str, ...] = ()  # For target text, if it has a separate model.
    target_scores: tuple[float, ...] = ()
    sampling_alpha: float | None = None

    scores: ClassVar[tuple[float | None, ...]] = ()
    user_defined_ids: ClassVar[tuple[int, ...]] = ()
    ignore_merges: ClassVar[bool] = False
    byte_fallback: ClassVar[bool] = False

    def build_segmenter(self) -> BPE | Unigram:
        """Returns the model over `pieces`, with one additional id for unknown text."""
        scores, piece_count = (*self.piece_scores, None), len(self.pieces)
        if self.is_bpe:
            return BPE(piece_count + 1, scores=scores, byte_level=False, unknown_id=piece_count)
        return Unigram(scores, piece_count)


type Model = WordPiece | BPE | Unigram | WordLevel | PieceLookup
