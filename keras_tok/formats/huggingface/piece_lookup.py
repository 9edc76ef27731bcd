"""Reads Marian and M2M100 directories, where protos segment the text and vocab.json has the ids."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keras_tok.formats.files import report_file_errors
from keras_tok.formats.huggingface.classes import load_auto_tables
from keras_tok.formats.huggingface.directory import FileResolver, read_config
from keras_tok.formats.huggingface.special_tokens import get_token_content, list_added_tokens
from keras_tok.formats.huggingface.tokenizer_json.components import Json
from keras_tok.formats.proto import read_proto_spec
from keras_tok.formats.vocabulary_files import read_vocabulary
from keras_tok.spec import BPE, AddedToken, PieceLookup, TokenizerSpec, Unigram, Vocabulary

_DEFAULT_TOKENS = {"unk_token": "<unk>", "eos_token": "</s>", "pad_token": "<pad>"}
DEFAULTS = {
    "Marian": _DEFAULT_TOKENS,
    "M2M100": _DEFAULT_TOKENS
    | {"bos_token": "<s>", "sep_token": "</s>", "src_lang": "en", "language_codes": "m2m100"},
}
_PROTO_FILE_NAMES = {"Marian": ("source.spm", "target.spm"), "M2M100": ("sentencepiece.bpe.model",)}


def read_spec(
    resolve_file: FileResolver, class_name: str, config: Json
) -> tuple[TokenizerSpec, Path]:
    """Returns the spec without its template, and the path of vocab.json."""
    for key in ("separate_vocabs", "sp_model_kwargs"):
        if config.get(key):
            raise ValueError(f"Its tokenizer_config.json sets {key!r}, which is not supported.")
    path, *protos = (
        _require_file(resolve_file, file_name, class_name)
        for file_name in ("vocab.json", *_PROTO_FILE_NAMES[class_name])
    )
    source, *targets = map(_read_segmenter, protos)
    if any(_get_segmenter_options(target) != _get_segmenter_options(source) for target in targets):
        raise ValueError("Its two protos have different settings, which is not supported.")
    with report_file_errors(path):
        file_vocabulary, unknown = read_vocabulary(path), get_token_content(config["unk_token"])
        if unknown not in file_vocabulary.ids:
            raise ValueError(f"The unknown token {unknown!r} is not in the vocabulary.")
        pieces, scores = _list_pieces_and_scores(source)
        target_pieces, target_scores = _list_pieces_and_scores(*targets) if targets else ((), ())
        model = PieceLookup(
            len(file_vocabulary.tokens),
            file_vocabulary.ids[unknown],
            isinstance(source.model, BPE),
            *(pieces, scores, target_pieces, target_scores),
        )
        vocabulary = _add_tokens(file_vocabulary, resolve_file, class_name, config)
    # Each part between added tokens is passed to `sentencepiece` as a separate text.
    whitespace = dataclasses.replace(source.whitespace, prefix_parts=source.whitespace.prefix_text)
    return dataclasses.replace(
        source, vocabulary=vocabulary, model=model, whitespace=whitespace
    ), path


def build_templates(class_name: str, config: Json) -> tuple[str, ...]:
    if class_name == "Marian":
        return "A eos", "A B eos"
    source, target = config["src_lang"], config.get("tgt_lang")
    return f"__{source}__ A eos", f"__{source}__ A B eos", f"__{target}__ A eos" if target else ""


def _require_file(resolve_file: FileResolver, file_name: str, class_name: str) -> Path:
    if path := resolve_file(file_name):
        return path
    raise ValueError(f"It has no {file_name}, which {class_name}Tokenizer requires.")


def _read_segmenter(path: Path) -> TokenizerSpec:
    spec = read_proto_spec(path)
    model = spec.model
    with report_file_errors(path):
        if not isinstance(model, Unigram | BPE) or model.byte_fallback or model.user_defined_ids:
            raise ValueError(
                "WORD models, byte fallback and user-defined BPE pieces are not supported in "
                "combination with a vocab.json."
            )
    return spec


def _get_segmenter_options(spec: TokenizerSpec) -> tuple[object, ...]:
    return type(spec.model), spec.normalizers, spec.whitespace


def _list_pieces_and_scores(spec: TokenizerSpec) -> Iterable[tuple[Any, ...]]:
    scored = zip(spec.vocabulary.tokens, spec.model.scores, strict=True)
    return zip(*((piece, score) for piece, score in scored if score is not None), strict=True)


def _add_tokens(
    file_vocabulary: Vocabulary, resolve_file: FileResolver, class_name: str, config: Json
) -> Vocabulary:
    # Its language codes are non-special tokens at the start of a source text.
    if class_name == "Marian":
        codes = filter(re.compile(">>.*<<").fullmatch, file_vocabulary.tokens)
        language_tokens = [
            AddedToken(code, special=False, pretrained=True, leading=True) for code in codes
        ]
    else:
        codes = load_auto_tables()["m2m100_languages"][config["language_codes"]]
        language_tokens = [AddedToken(f"__{code}__", pretrained=True) for code in codes]
    entries = list_added_tokens(resolve_file, config, [], None)
    added = [AddedToken(**{**entry, "normalized": False, "pretrained": True}) for entry in entries]
    ids = read_config(resolve_file, "added_tokens.json", {}) | {
        get_token_content(token): int(i)
        for i, token in config.get("added_tokens_decoder", {}).items()
    }
    return file_vocabulary.with_added(language_tokens).with_ids(ids).with_added(added)
