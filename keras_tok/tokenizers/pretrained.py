"""Loads the tokenizer of a pretrained model."""

import contextlib
import errno
import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from keras_tok.arguments import check_flag
from keras_tok.formats.files import PathLike, lock_directory, report_file_errors
from keras_tok.formats.huggingface.directory import FileResolver, find_in_directory
from keras_tok.formats.huggingface.hub import HubFiles
from keras_tok.formats.huggingface.read_directory import read_directory, read_tokenizer_file
from keras_tok.formats.huggingface.write_directory import read_stored_spec
from keras_tok.formats.keras_hub_preset import is_preset, read_attached_spec, read_preset
from keras_tok.layers.tracing import run_on_cpu
from keras_tok.spec import BPE, TokenizerSpec, WordLevel, WordPiece
from keras_tok.tokenizers.base import Tokenizer
from keras_tok.tokenizers.byte_pair import BytePairTokenizer
from keras_tok.tokenizers.sentence_piece import SentencePieceTokenizer
from keras_tok.tokenizers.user_tokens import set_languages
from keras_tok.tokenizers.word_piece import WordPieceTokenizer

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_CONSTRUCTORS_BY_SUFFIX = {
    ".model": "SentencePieceTokenizer(path)",
    ".spm": "SentencePieceTokenizer(path)",
    ".txt": "WordPieceTokenizer(path)",
    ".tiktoken": "BytePairTokenizer.from_tiktoken(path, split_pattern=...)",
}


@run_on_cpu
def from_pretrained(
    source: PathLike,
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: PathLike | None = None,
    local_files_only: bool = False,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    sequence_length: int | None = None,
    special_tokens: Iterable[str] | Mapping[str, int] | None = None,
    special_tokens_in_strings: bool = False,
    start_token: str | None = None,
    end_token: str | None = None,
    pad_token: str | None = None,
    mask_token: str | None = None,
    add_prefix_space: bool | None = None,
    sampling_alpha: float | None = None,
    add_bos: bool = False,
    add_eos: bool = False,
    dtype: str | None = None,
    name: str | None = None,
    trainable: bool = True,
) -> Tokenizer:
    """Returns a pretrained model's tokenizer. Only tokenizer files are fetched; no code is run.

    Args:
        source: A hub id, with or without "hf://"; a Hugging Face or keras-hub directory; or the
            path of a tokenizer.json.
        revision: A branch, tag or commit of the hub repository.
        subfolder: The path of the files within the repository or the directory.
        token: The access token for the hub, as in `huggingface_hub.hf_hub_download`.
        cache_dir: The directory of the hub's cache.
        local_files_only: Whether to use the cache alone.
        src_lang: The language code of the source text, for NLLB, mBART and M2M100.
        tgt_lang: The language code of the target text.
        sequence_length: If set, each row is truncated or padded to it. Otherwise rows are ragged.
        special_tokens: More special tokens, as a list or as a dict from token to id. A token that
            the vocabulary lacks gets the next free id.
        special_tokens_in_strings: Whether a special token in the text produces its id.
        start_token: The start token, if it is not a default one such as `<s>` or `[CLS]`.
        end_token: The end token, likewise.
        pad_token: The pad token, likewise.
        mask_token: The mask token, likewise.
        add_prefix_space: Whether a space is put before the text. None follows the model's files.
        sampling_alpha: Enables subword sampling in calls with `training=True`. It is the `alpha`
            of `sentencepiece` for Unigram, and the dropout rate for BPE. None follows the model's
            files.
        add_bos: Whether the ids begin with the start token.
        add_eos: Whether the ids finish with the end token.
        dtype: The integer dtype of the ids. Defaults to "int32".
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    Raises:
        ValueError: If a file is corrupt, or has a part that cannot be reproduced exactly.
        OSError: If the source does not exist, or a file of it cannot be fetched.

    >>> tok = keras_tok.from_pretrained("google-bert/bert-base-uncased")
    >>> tok.tokenize("Tea is [MASK] today", special_tokens_in_strings=True)
    [5572, 2003, 103, 2651]
    """
    is_hub_id = isinstance(source, str) and source.startswith("hf://")
    repository, path = str(source).removeprefix("hf://"), Path(source, subfolder or "")
    lock: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if Path(source).exists() and not is_hub_id:
        resolve_file = _build_local_resolver(path, revision)
        lock = lock_directory(path if path.is_dir() else path.parent, is_exclusive=False)
    else:
        _check_is_hub_id(source, repository)
        hub_files = HubFiles(
            repository,
            subfolder=subfolder,
            revision=revision,
            token=token,
            cache_dir=cache_dir,
            local_files_only=check_flag("local_files_only", local_files_only),
        )
        resolve_file = functools.cache(hub_files)
    with lock, report_file_errors(source):
        if loaded := read_stored_spec(resolve_file):
            spec, spec_path = loaded
        elif path.is_file():
            spec, spec_path = read_tokenizer_file(path, resolve_file)
        elif loaded := read_attached_spec(resolve_file):
            spec, spec_path = loaded
        elif is_preset(resolve_file):
            spec, spec_path = read_preset(resolve_file)
        else:
            spec, spec_path = read_directory(resolve_file, repository)
    if src_lang or tgt_lang:
        spec = set_languages(spec, src_lang, tgt_lang)
    return _select_class(spec)._from_spec(
        spec,
        spec_path,
        sequence_length=sequence_length,
        special_tokens=special_tokens,
        special_tokens_in_strings=special_tokens_in_strings,
        start_token=start_token,
        end_token=end_token,
        pad_token=pad_token,
        mask_token=mask_token,
        add_prefix_space=add_prefix_space,
        sampling_alpha=sampling_alpha,
        add_bos=add_bos,
        add_eos=add_eos,
        dtype=dtype,
        name=name,
        trainable=trainable,
    )


def _select_class(spec: TokenizerSpec) -> type[Tokenizer]:
    if isinstance(spec.model, WordPiece | WordLevel) and not spec.whitespace.escape_whitespace:
        return WordPieceTokenizer
    is_byte_pair = isinstance(spec.model, BPE) and not spec.whitespace.escape_whitespace
    return BytePairTokenizer if is_byte_pair else SentencePieceTokenizer


def _check_is_hub_id(source: PathLike, name: str) -> None:
    is_file_name = Path(name).suffix in (*_CONSTRUCTORS_BY_SUFFIX, ".json")
    if not isinstance(source, str) or is_file_name or not _HUB_ID.fullmatch(name):
        raise FileNotFoundError(
            errno.ENOENT, "No such file or directory, and not a hub id", str(source)
        )


def _build_local_resolver(path: Path, revision: str | None) -> FileResolver:
    if revision is not None:
        raise ValueError(f"Received revision={revision!r}, but {path} is local. Leave it out.")
    if path.is_dir():
        return functools.partial(find_in_directory, path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such subfolder", str(path))
    if call := _CONSTRUCTORS_BY_SUFFIX.get(path.suffix):
        raise ValueError(
            f"Received the file {path}. Expected a directory or a tokenizer.json. Pass its parent "
            f"directory, or read it alone with `keras_tok.{call}`."
        )
    # The configs beside a file of another name may be those of another model.
    if path.name != "tokenizer.json":
        return lambda name: None
    return functools.partial(find_in_directory, path.parent)
