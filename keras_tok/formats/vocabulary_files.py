"""Reads vocab.txt, vocab.json, merges.txt and .tiktoken files, or their contents, as specs."""

import base64
import binascii
import itertools
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from keras_tok.arguments import check_flag
from keras_tok.formats.files import PathLike, read_json_object, read_lines, report_file_errors
from keras_tok.ops.core import unicode
from keras_tok.spec import (
    BPE,
    DEFAULT_SPECIAL_TOKENS,
    AddedToken,
    TokenizerSpec,
    Vocabulary,
    WordPiece,
    byte_alphabet,
    split_patterns,
)
from keras_tok.spec.merges import enumerate_merges
from keras_tok.spec.normalizers import BertNormalizer
from keras_tok.spec.pre_tokenizers import BERT_SPLIT

type VocabularySource = PathLike | Sequence[str] | Mapping[str, int]
type MergesSource = PathLike | Iterable[str | Sequence[str]]

_MAX_UNMERGED_TOKENS = 8  # The maximum number of tokens without a merge, in a complete merges file.


def read_word_piece_spec(
    source: VocabularySource,
    *,
    lowercase: bool | None = None,
    strip_accents: bool | None = None,
    split: bool = True,
    split_on_cjk: bool = True,
    suffix_indicator: str = "##",
    oov_token: str = "[UNK]",
) -> TokenizerSpec:
    split, split_on_cjk = check_flag("split", split), check_flag("split_on_cjk", split_on_cjk)
    with report_file_errors(source):
        vocabulary = read_vocabulary(source)
        if oov_token not in vocabulary.ids:
            raise ValueError(
                f"The vocabulary lacks the unknown token {oov_token!r}; it starts with "
                f"{reprlib.repr(vocabulary.tokens[:3])}. Expected one token per line, including "
                "the unknown token. Add it, or set `oov_token`."
            )
        if invalid_line := next(
            (t for t in vocabulary.tokens if _is_invalid_line(t, source, split)), None
        ):
            raise ValueError(
                f"It has the line {reprlib.repr(invalid_line)}, but a word cannot contain "
                "whitespace. Expected one token per line, with no title, comment or second column. "
                "Remove them."
            )
    model = WordPiece(len(vocabulary.tokens), vocabulary.ids[oov_token], suffix_indicator)
    vocabulary = vocabulary.with_default_special_tokens(vocabulary.ids)
    vocabulary = vocabulary.with_added([AddedToken(oov_token)]).with_special_tokens_map(
        {"unknown": oov_token}
    )
    infers_case = check_flag("lowercase", lowercase, optional=True) is None
    if infers_case:
        lowercase = _is_uncased(vocabulary)
    if check_flag("strip_accents", strip_accents, optional=True) is None:
        strip_accents = infers_case and lowercase and not _has_accents(vocabulary)
    normalizer = BertNormalizer(split, split and split_on_cjk, bool(strip_accents), bool(lowercase))
    return TokenizerSpec(
        vocabulary, model, (normalizer,), pre_tokenizers=BERT_SPLIT if split else ()
    )


def _is_invalid_line(line: str, source: VocabularySource, split: bool) -> bool:
    """Detects a title or a comment in a file, which would shift every later id."""
    return split and isinstance(source, str | os.PathLike) and len(line.split()) > 1


def _is_uncased(vocabulary: Vocabulary) -> bool:
    """Returns whether no token has an uppercase letter, except bracketed ones such as [CLS]."""
    text = "".join(t for t in vocabulary.ids if t[0] + t[-1] not in ("[]", "<>"))
    return text == text.lower()


def _has_accents(vocabulary: Vocabulary) -> bool:
    code_points = set(map(ord, "".join(vocabulary.ids)))
    decomposable = unicode.get_decompositions(compatibility=False).keys()
    return not (
        code_points.isdisjoint(decomposable)
        and code_points.isdisjoint(unicode.get_class_members("nonspacing").tolist())
    )


def read_byte_pair_spec(
    source: VocabularySource, merges: MergesSource, *, split_pattern: str = "gpt2"
) -> TokenizerSpec:
    with report_file_errors(source):
        vocabulary = read_vocabulary(source)
    is_file = isinstance(merges, str | os.PathLike)
    with report_file_errors(merges):
        if isinstance(merges, str | os.PathLike):
            merges = read_merges(merges)
        merge_ids = convert_merges_to_ids(merges, vocabulary.ids)
        tokens = vocabulary.tokens
        merged_tokens = {
            tokens[left] + tokens[right]
            for left, right in zip(merge_ids[::2], merge_ids[1::2], strict=True)
        }
        if is_file:
            check_merges_are_complete(vocabulary, merge_ids)
    special_tokens = [
        token
        for token in DEFAULT_SPECIAL_TOKENS
        if token in vocabulary.ids and token not in merged_tokens
    ]
    return TokenizerSpec(
        vocabulary.with_default_special_tokens(special_tokens),
        BPE(len(tokens), merges=merge_ids),
        pre_tokenizers=(split_patterns.parse_split_pattern(split_pattern),),
    )


def read_tiktoken_spec(path: PathLike, *, split_pattern: str) -> TokenizerSpec:
    with report_file_errors(path):
        lines = enumerate(read_lines(path), 1)
        ranks = dict(
            _parse_rank_line(line, line_number) for line_number, line in lines if line.strip()
        )
        vocabulary = Vocabulary.from_ids(ranks)
        if missing_bytes := [
            byte for byte, c in enumerate(byte_alphabet.ALPHABET) if c not in ranks
        ]:
            raise ValueError(
                f"It has no rank for the byte {missing_bytes[0]:#04x}, so it is truncated."
            )
    token_count = len(vocabulary.tokens)
    model = BPE(
        token_count, scores=tuple(-float(rank) for rank in range(token_count)), ignore_merges=True
    )
    pre_tokenizer = split_patterns.parse_split_pattern(split_pattern, as_tiktoken=True)
    return TokenizerSpec(vocabulary, model, pre_tokenizers=(pre_tokenizer,))


def _parse_rank_line(line: str, line_number: int) -> tuple[str, int]:
    try:
        token, rank = line.split()
        # Whisper's file has an empty token, which is encoded as "=".
        data = b"" if token == "=" else base64.b64decode(token, validate=True)
        return byte_alphabet.encode_bytes(data), int(rank)
    except (ValueError, binascii.Error) as error:
        raise ValueError(
            f"Line {line_number} is {reprlib.repr(line)}. Expected a token in base64, a space "
            "and a rank. The file may be truncated, or in another format."
        ) from error


def read_vocabulary(source: VocabularySource) -> Vocabulary:
    """Reads a .json file of ids, any other file with one token per line, a list or a dict."""
    if isinstance(source, str | os.PathLike):
        if os.fspath(source).lower().endswith(".json"):
            source = read_json_object(source)
            if isinstance(source.get("model"), dict) or isinstance(source.get("config"), dict):
                raise ValueError(
                    "It is a tokenizer.json. Load it with `keras_tok.from_pretrained`."
                )
        else:
            whitespace = "".join(map(chr, unicode.get_class_members("whitespace")))
            source = [line.rstrip(whitespace) for line in read_lines(source)]
    if isinstance(source, bytes) or not isinstance(source, Iterable):
        raise TypeError(
            f"Received the vocabulary {reprlib.repr(source)}. Expected a path, a list of tokens "
            "or a dict from tokens to ids."
        )
    if isinstance(source, Mapping):
        return Vocabulary.from_ids(source)
    return Vocabulary(tuple(str(token) if isinstance(token, str) else token for token in source))


def read_merges(path: PathLike) -> list[str]:
    lines = (line.rstrip(" ") for line in read_lines(path))
    return [line for line in lines if line and not line.startswith("#version")]


def convert_merges_to_ids(
    merges: Iterable[Any], ids: Mapping[str, int], prefix: str = ""
) -> tuple[int, ...]:
    """Flattens merges to ids: ["a b", ["ab", "c"]] -> the ids of a, b, ab and c.

    The right token of a merge loses `prefix` in the merged token.
    """
    merge_ids: list[int] = []
    for position, merge in enumerate(merges, 1):
        parts = merge.split(" ") if isinstance(merge, str) else merge
        if len(parts) != 2:
            raise ValueError(
                f"Merge {position} is {reprlib.repr(merge)}. Expected two tokens with one space "
                "between them. The merges may be truncated, or in another format."
            )
        left, right = parts
        merged_token = left + right[len(prefix) :]
        if left not in ids or right not in ids or merged_token not in ids:
            missing = next(token for token in (left, right, merged_token) if token not in ids)
            raise ValueError(
                f"Merge {position} is {merge!r}, but the vocabulary lacks {missing!r}. One of the "
                "two may be truncated, or they are from different models."
            )
        merge_ids += ids[left], ids[right]
    return tuple(merge_ids)


def check_merges_are_complete(
    vocabulary: Vocabulary,
    merge_ids: Sequence[int],
    suffix: str = "",
    added_tokens: Iterable[str] = (),
) -> None:
    """Raises if many tokens after the last merge's result lack a merge. Earlier tokens may."""
    ids, tokens = vocabulary.ids, vocabulary.tokens
    merged_tokens = [
        tokens[left] + tokens[right] for left, right in itertools.batched(merge_ids, 2, strict=True)
    ]
    later_tokens = set(tokens[ids[merged_tokens[-1]] + 1 :] if merged_tokens else tokens)
    later_tokens.difference_update(
        merged_tokens, added_tokens, (c + suffix for c in byte_alphabet.ALPHABET)
    )
    unmerged_tokens = {token for token, _, _ in enumerate_merges(later_tokens, ids)}
    if len(unmerged_tokens) > _MAX_UNMERGED_TOKENS:
        raise ValueError(
            f"It has no merge for {len(unmerged_tokens)} tokens of the vocabulary, such as "
            f"{min(unmerged_tokens)!r}, so it appears truncated. If it is complete, pass the "
            "merges as a list."
        )
