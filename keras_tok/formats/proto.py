"""Reads a SentencePiece .model file as a tokenizer spec."""

import base64
import os
import reprlib
from typing import Any

import sentencepiece
from google.protobuf.message import DecodeError

from keras_tok.formats.files import PathLike, read_bytes, report_file_errors
from keras_tok.ops.core.proto_schema import ModelProto, Piece, TrainerSpec
from keras_tok.spec import (
    BPE,
    DEFAULT_SPECIAL_TOKENS,
    AddedToken,
    Model,
    TokenizerSpec,
    Unigram,
    Vocabulary,
    WhitespaceOptions,
    WordLevel,
)
from keras_tok.spec.normalizers import Precompiled
from keras_tok.spec.pre_tokenizers import SplitBeforeSpaces


def read_proto_spec(source: PathLike | bytes) -> TokenizerSpec:
    with report_file_errors(source):
        proto = parse_proto(source)
        vocabulary = _read_vocabulary(proto)
        model = _read_model(proto, vocabulary)
        _check_reference_loads(proto)
        normalizer = proto.normalizer_spec
        user_defined = [p.piece for p in proto.pieces if p.type == Piece.USER_DEFINED]
        charsmap = base64.b64encode(normalizer.precompiled_charsmap).decode()
        collapses_spaces = normalizer.remove_extra_whitespaces
        whitespace = WhitespaceOptions(
            escape_whitespace=True,
            collapse_whitespace="spaces" if collapses_spaces else None,
            prefix_text=normalizer.add_dummy_prefix,
            # The prefix restores the space that collapsing removes from the start of a part.
            prefix_parts=normalizer.add_dummy_prefix and collapses_spaces,
            prefix_always=True,
        )
        return TokenizerSpec(
            vocabulary,
            model,
            (Precompiled(charsmap, tuple(user_defined)),) if charsmap else (),
            whitespace,
            (SplitBeforeSpaces(),) if isinstance(model, WordLevel) else (),
            offset_style="abutting",
        )


def _check_reference_loads(proto: Any) -> None:
    """Runs the additional checks of `sentencepiece`, such as for byte pieces and the self-test."""
    try:
        sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"It is corrupt: `sentencepiece` cannot load it ({error}).") from error


def parse_proto(source: PathLike | bytes) -> Any:
    if not isinstance(source, str | os.PathLike | bytes | bytearray):
        raise TypeError(f"Received the proto {reprlib.repr(source)}. Expected a path or bytes.")
    data = read_bytes(source) if isinstance(source, str | os.PathLike) else bytes(source)
    try:
        proto = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ValueError("It is not a SentencePiece .model file, or it is truncated.") from error
    # The normalizer is serialized last, so a file that is truncated between fields lacks it.
    if not (proto.pieces and proto.HasField("normalizer_spec")):
        raise ValueError(
            "It has no pieces or no normalizer: it is truncated, or is not a .model file."
        )
    return proto


def _read_vocabulary(proto: Any) -> Vocabulary:
    pieces = tuple(piece.piece for piece in proto.pieces)
    types = [piece.type for piece in proto.pieces]
    if not all(piece and isinstance(piece, str) for piece in pieces):
        raise ValueError("It is corrupt: a piece is empty or is not UTF-8.")
    if len(set(pieces)) < len(pieces) or types.count(Piece.UNKNOWN) != 1:
        raise ValueError("It is corrupt. Expected distinct pieces and exactly one unknown piece.")

    def select_pieces(*piece_types: int) -> list[str]:
        return [
            piece
            for piece, piece_type in zip(pieces, types, strict=True)
            if piece_type in piece_types
        ]

    control_pieces, trainer = select_pieces(Piece.CONTROL, Piece.UNKNOWN), proto.trainer_spec
    default_special = [
        piece for piece in select_pieces(Piece.USER_DEFINED) if piece in DEFAULT_SPECIAL_TOKENS
    ]
    vocabulary = Vocabulary(pieces).with_default_special_tokens(control_pieces)
    vocabulary = vocabulary.with_added(
        AddedToken(piece, is_piece=True) for piece in default_special
    )
    vocabulary = vocabulary.with_added(
        AddedToken(piece, pretrained=True) for piece in control_pieces
    )
    special_tokens_map = {
        "start": trainer.bos_piece,
        "end": trainer.eos_piece,
        "pad": trainer.pad_piece,
    }
    special_tokens_map = {
        token_type: piece
        for token_type, piece in special_tokens_map.items()
        if piece in control_pieces
    }
    return vocabulary.with_special_tokens_map(
        {**special_tokens_map, "unknown": select_pieces(Piece.UNKNOWN)[0]}
    )


def _read_model(proto: Any, vocabulary: Vocabulary) -> Model:
    trainer = proto.trainer_spec
    is_bpe = trainer.model_type == TrainerSpec.BPE
    unsupported = {
        "treat_whitespace_as_suffix": trainer.treat_whitespace_as_suffix,
        "escape_whitespaces=false": not proto.normalizer_spec.escape_whitespaces,
        "byte fallback in a WORD model": trainer.byte_fallback
        and trainer.model_type == TrainerSpec.WORD,
        "a denormalizer": bool(proto.denormalizer_spec.precompiled_charsmap),
        "unused pieces in a BPE model": is_bpe
        and any(p.type == Piece.UNUSED for p in proto.pieces),
    }
    for feature, is_used in unsupported.items():
        if is_used:
            raise ValueError(f"The proto uses {feature}, which is not supported.")

    scores: list[float | None] = [p.score if p.type == Piece.NORMAL else None for p in proto.pieces]
    user_defined = tuple(i for i, p in enumerate(proto.pieces) if p.type == Piece.USER_DEFINED)
    # sentencepiece assigns this score, so that they take priority.
    for token_id in user_defined:
        scores[token_id] = 0.1 * (len(vocabulary.tokens[token_id].encode()) - 1)
    unknown_id = vocabulary.ids[vocabulary.get_special_token("unknown") or ""]
    if trainer.model_type == TrainerSpec.UNIGRAM:
        return Unigram(tuple(scores), unknown_id, trainer.byte_fallback)
    if trainer.model_type == TrainerSpec.WORD:
        return WordLevel(len(scores), unknown_id, fuse_unknown=True)
    if trainer.model_type == TrainerSpec.CHAR:  # Equivalent to BPE without merges.
        pieces = enumerate(vocabulary.tokens)
        scores = [
            scores[i] if len(piece) == 1 or i in user_defined else None for i, piece in pieces
        ]

    mergeable = (p.piece for p in proto.pieces if p.type == Piece.NORMAL)
    if missing_characters := set("".join(mergeable)) - vocabulary.ids.keys():
        raise ValueError(
            f"The proto has pieces that contain {min(missing_characters)!r}, but no piece for it."
        )
    return BPE(
        len(scores),
        scores=tuple(scores),
        byte_level=False,
        user_defined_ids=user_defined,
        unknown_id=unknown_id,
        byte_fallback=trainer.byte_fallback,
    )
