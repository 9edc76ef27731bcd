"""Builds the stages from text to tokens that suit a tokenizer's model and pre-tokenizers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from keras_tok.ops.core.character_map import CharacterMap
from keras_tok.ops.core.encoding import Encoding
from keras_tok.ops.core.reserved_bytes import NUL_PLACEHOLDER
from keras_tok.ops.core.text import CONTINUATION_MARKER, Text
from keras_tok.ops.models import wordpiece_text
from keras_tok.ops.models.bpe.model import BPEModel
from keras_tok.ops.models.piece_lookup import PieceLookupModel
from keras_tok.ops.models.unigram.model import UnigramModel
from keras_tok.ops.models.unigram.sampler import UnigramSampler
from keras_tok.ops.models.word_encoder import Reuse, WordEncoder, WordModel
from keras_tok.ops.models.word_level import WordLevelModel
from keras_tok.ops.models.wordpiece import ESCAPES, WordPieceModel
from keras_tok.ops.pre_tokenizers.fast_paths import FragmentPreTokenizer
from keras_tok.ops.pre_tokenizers.normalization import NormalizationPipeline
from keras_tok.ops.pre_tokenizers.pipeline import (
    PreTokenizationPipeline,
    move_cjk_split_to_pre_tokenizer,
    splits_into_fragments,
)
from keras_tok.spec import (
    BPE,
    SPACE_SYMBOL,
    Model,
    PieceLookup,
    TokenizerSpec,
    Unigram,
    WordLevel,
    WordPiece,
)

CONTINUATION_MARKER_ID = 2**31 - 1


class TextModel(Protocol):
    def __call__(self, text: Text, with_spans: bool, with_word_ids: bool) -> tuple[Text, Encoding]:
        """Encodes a normalized text. The spans are byte offsets into the text that is returned."""


class EncoderStages(NamedTuple):
    normalizer: NormalizationPipeline
    word_encoder: WordEncoder
    # Gives the same result in one call of the model's kernel, if the model has such a mode. That
    # takes far fewer ops, but more time per byte than looking words up in a table.
    encode_whole_text: TextModel | None


def build_stages(spec: TokenizerSpec, with_special: bool, sample: bool) -> EncoderStages:
    """Returns the normalization stages, and the encoders for their output."""
    spec = move_cjk_split_to_pre_tokenizer(spec)
    model = spec.model
    tokens, user_defined = spec.list_model_tokens(with_special), spec.get_user_defined_tokens()
    if spec.whitespace.escape_whitespace:
        tokens = list(map(_unescape_whitespace, tokens))
        user_defined = {
            i: unescaped
            for i, token in user_defined.items()
            if (unescaped := _unescape_whitespace(token))
        }
    pieces = _list_pieces(model) if isinstance(model, PieceLookup) else tokens
    is_bert_like = wordpiece_text.supports_whole_text(spec, tokens)
    if is_bert_like:
        remap: CharacterMap | None = wordpiece_text.build_character_remap(
            tokens, spec.pre_tokenizers
        )
    else:
        remap = None if sample else _build_character_remap(spec, pieces)
    pipeline = PreTokenizationPipeline(spec, pieces, user_defined, remap)
    normalizer, split = pipeline.normalizer, pipeline.split
    marker_ids = normalizer.marker_ids | {CONTINUATION_MARKER: CONTINUATION_MARKER_ID}
    ids, share_spans = spec.vocabulary.ids, spec.offset_style != "abutting"

    word_model: WordModel
    if isinstance(model, WordPiece) and is_bert_like:
        word_model = wordpiece_text.WordPieceTextModel(model, tokens, marker_ids)
        encode_whole_text: TextModel | None = word_model.encode_text
    elif isinstance(model, Unigram) and isinstance(split, FragmentPreTokenizer) and not sample:
        word_model = UnigramModel(model, tokens, ids, share_spans, split, marker_ids)
        encode_whole_text = word_model.encode_text
    else:
        alpha = model.sampling_alpha if sample else None
        word_model = _build_word_model(model, tokens, ids, share_spans, alpha)
        encode_whole_text = None
    reuse: Reuse = "never" if sample else "across_batches" if _is_bpe(model) else "in_batch"
    word_encoder = WordEncoder(split, word_model, marker_ids, reuse)
    return EncoderStages(normalizer, word_encoder, encode_whole_text)


def _unescape_whitespace(token: str) -> str:
    """Replaces ▁ with a space: "▁a" -> " a".

    Returns "" for a token with a literal space: it is unreachable, since every space becomes ▁.
    """
    return "" if " " in token else token.replace(SPACE_SYMBOL, " ")


def _list_pieces(model: PieceLookup) -> list[str]:
    return [*map(_unescape_whitespace, model.pieces), ""]


def _is_bpe(model: Model) -> bool:
    return model.is_bpe if isinstance(model, PieceLookup) else isinstance(model, BPE)


def _build_character_remap(spec: TokenizerSpec, tokens: Sequence[str]) -> CharacterMap | None:
    """Builds a map that escapes the characters, such as NUL, that a kernel does not support.

    Where possible, it also maps all unknown characters to a single one. Words in a script that is
    not in the vocabulary then become short.
    """
    model = spec.model
    if _is_bpe(model) or isinstance(model, WordLevel) or spec.reads_bytes:
        return None
    if isinstance(model, WordPiece):
        return CharacterMap.from_mapping(ESCAPES)
    nul_mapping = {0: NUL_PLACEHOLDER.decode(errors="surrogateescape")}
    if model.byte_fallback or isinstance(model, PieceLookup) or not splits_into_fragments(spec):
        return CharacterMap.from_mapping(nul_mapping)
    # These pieces are matched after the map is applied, so it must preserve their characters.
    pieces = [token.content for token in spec.vocabulary.added if token.is_piece]
    characters = {" ", SPACE_SYMBOL, *"".join([*tokens, *pieces])}
    mapping = {ord(c): nul_mapping.get(ord(c), c) for c in characters}
    unknown_character = next(
        (chr(code_point) for code_point in range(1, 0x80) if code_point not in mapping), None
    )
    return CharacterMap.from_mapping(mapping, others=unknown_character)


def _build_word_model(
    model: Model,
    tokens: Sequence[str],
    ids: Mapping[str, int],
    share_spans: bool,
    alpha: float | None,
) -> WordModel:
    """Builds the model for separate words. It samples unless `alpha` is None."""
    match model:
        case WordPiece():
            return WordPieceModel(model, tokens)
        case BPE():
            return BPEModel(model, tokens, ids, dropout=alpha)
        case WordLevel():
            return WordLevelModel(model, tokens)
        case Unigram() if alpha is not None:
            return UnigramSampler(model, tokens, ids, share_spans, alpha)
        case Unigram():
            return UnigramModel(model, tokens, ids, share_spans)
        case PieceLookup():
            pieces = _list_pieces(model)
            segmenter = _build_word_model(model.build_segmenter(), pieces, {}, False, alpha)
            escapes_nul = isinstance(segmenter, UnigramModel)
            return PieceLookupModel(segmenter, tokens, model.unknown_id, escapes_nul)
