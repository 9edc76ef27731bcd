"""Converts vocabulary files to the "model" entry of a tokenizer.json, as transformers does."""

from pathlib import Path
from typing import Any

from keras_tok.formats.files import report_file_errors
from keras_tok.formats.huggingface.classes import TokenizerClass
from keras_tok.formats.huggingface.directory import TOKEN_KEYS, FileResolver
from keras_tok.formats.huggingface.special_tokens import get_token_content
from keras_tok.formats.huggingface.tokenizer_json.components import Json
from keras_tok.formats.vocabulary_files import (
    check_merges_are_complete,
    convert_merges_to_ids,
    read_merges,
    read_vocabulary,
)
from keras_tok.ops.core.proto_schema import Piece
from keras_tok.spec import byte_alphabet
from keras_tok.spec.merges import enumerate_merges

PROTO_FILE_NAMES = (
    "spm.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "tokenizer.model",
)


def find_proto(resolve_file: FileResolver) -> Path | None:
    return next(filter(None, map(resolve_file, PROTO_FILE_NAMES)), None)


def read_word_piece_vocabulary(path: Path) -> Json:
    with report_file_errors(path):
        return {"vocab": read_vocabulary(path).ids}


def read_byte_pair_vocabulary(path: Path, merges_path: Path, suffix: str, config: Json) -> Json:
    with report_file_errors(path):
        vocabulary = read_vocabulary(path)
    with report_file_errors(merges_path):
        merges = read_merges(merges_path)
        added_tokens = map(get_token_content, (config.get("added_tokens_decoder") or {}).values())
        check_merges_are_complete(
            vocabulary, convert_merges_to_ids(merges, vocabulary.ids), suffix, added_tokens
        )
    return {"vocab": vocabulary.ids, "merges": merges}


def build_byte_vocabulary(config: Json) -> Json:
    """Builds ByT5's vocabulary, which has no file: three special tokens, then the 256 bytes."""
    leading_tokens = [get_token_content(config[f"{name}_token"]) for name in ("pad", "eos", "unk")]
    return {
        "vocab": {token: i for i, token in enumerate([*leading_tokens, *byte_alphabet.ALPHABET])},
        "merges": [],
    }


def read_proto_vocabulary(proto: Any, tokenizer_class: TokenizerClass, config: Json) -> Json:
    pieces = [(piece.piece, piece.score) for piece in proto.pieces]
    if tokenizer_class.id_remapping:
        leading_tokens, start_index, trailing_tokens = tokenizer_class.id_remapping(
            {k: get_token_content(v) if k in TOKEN_KEYS else v for k, v in config.items()}
        )
        pieces = [
            *((t, 0.0) for t in leading_tokens),
            *pieces[start_index:],
            *((t, 0.0) for t in trailing_tokens),
        ]
    if tokenizer_class.model["type"] == "Unigram":
        return {"vocab": pieces}
    ids = {piece: index for index, (piece, _) in enumerate(pieces)}
    # Each split of a piece into two other pieces is a merge, ranked by the order of the pieces.
    return {
        "vocab": ids,
        "merges": [(left, right) for _, left, right in enumerate_merges(ids, ids)],
    }


def list_proto_added_tokens(proto: Any, is_bpe: bool) -> list[Json]:
    """Returns an "added_tokens" entry for each piece that transformers adds as a token."""
    piece_types = (Piece.CONTROL, Piece.USER_DEFINED) if is_bpe else (Piece.CONTROL,)
    return [
        {"content": piece.piece, "special": piece.type == Piece.CONTROL, "normalized": False}
        for piece in proto.pieces
        if piece.type in piece_types
    ]
