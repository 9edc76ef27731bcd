"""Precomputes the decoded text of each token in the vocabulary."""

import re
import string
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import re2
from keras_tok.ops.core.text import Text
from keras_tok.ops.normalizers.replace import build_replace_step
from keras_tok.spec import TokenizerSpec, byte_alphabet
from keras_tok.spec.decoders import (
    BPEDecoder,
    ByteFallback,
    ByteLevelDecoder,
    CTCDecoder,
    Decoder,
    DropPrefixSpace,
    Fuse,
    MetaspaceDecoder,
    StripDecoder,
    WordPieceDecoder,
)
from keras_tok.spec.normalizers import Replace

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class TokenTexts:
    """Computes each token's text by position in its row, and lists the row-level decoders."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec, vocabulary = spec, spec.vocabulary
        self.token_steps, self.row_steps = split_decoders(spec.decoders)
        self.drops_repeats = any(isinstance(step, CTCDecoder) for step in self.token_steps)
        self.varies_at_end = any(isinstance(step, BPEDecoder) for step in self.token_steps)
        # An added token is plain text, unless the model can also produce it from other text.
        added = [(vocabulary.ids[t.entry], t) for t in vocabulary.added if not t.vocabulary_entry]
        count = spec.model.token_count
        added = [(i, t) for i, t in added if t.special or t.precedes_extension or i >= count]
        self._added_ids = {i for i, _ in added}
        self._verbatim_ids = {i for i, t in added if spec.file_decoders is None or not t.pretrained}
        # A mask token replaces a word, so it is decoded with a leading space.
        mask = vocabulary.added_by_content.get(vocabulary.get_special_token("mask") or "")
        is_word = spec.file_decoders is None and not (mask and mask.is_piece)
        self.mask_id = vocabulary.get_special_token_id("mask") if is_word else None

    def compute_texts(self, is_first: bool = False, is_last: bool = False) -> list[bytes]:
        """Returns each token's bytes at that position, indexed by id. They may be partial UTF-8."""
        tokens = self._spec.vocabulary.tokens
        texts = list(tokens)
        for step in self.token_steps:
            decoded = self._apply_decoder(step, texts, is_first, is_last)
            for token_id in self._get_exempt_ids(step):
                decoded[token_id] = texts[token_id]
            texts = decoded
        if self.mask_id is not None:
            texts[self.mask_id] = ("" if is_first else " ") + tokens[self.mask_id]
        return [text.encode(errors="surrogateescape") for text in texts]

    def _get_exempt_ids(self, step: Decoder) -> Iterable[int]:
        """Returns the ids of the tokens that `step` must not change."""
        match step:
            case WordPieceDecoder() | BPEDecoder():
                return ()
            case ByteLevelDecoder():
                return self._added_ids
            case DropPrefixSpace() if self._spec.model.byte_fallback:
                return [*self._added_ids, self._spec.vocabulary.ids.get("<0x20>", 0)]
        return self._verbatim_ids

    @staticmethod
    def _apply_decoder(step: Decoder, texts: list[str], is_first: bool, is_last: bool) -> list[str]:
        match step:
            case WordPieceDecoder(prefix) if not is_first:
                prefix_length = len(prefix)
                return [
                    t[prefix_length:] if prefix and t.startswith(prefix) else " " + t for t in texts
                ]
            case BPEDecoder(suffix):
                return [text.replace(suffix, "" if is_last else " ") for text in texts]
            case MetaspaceDecoder(replacement, drops_prefix_space):
                return [
                    text.replace(replacement, "" if is_first and drops_prefix_space else " ")
                    for text in texts
                ]
            case CTCDecoder(pad, delimiter):
                return [text.replace(pad, "").replace(delimiter or " ", " ") for text in texts]
            case Replace(pattern, content, is_regex=False):
                return [text.replace(pattern, content) for text in texts]
            case Replace() | StripDecoder():
                rows = [text.encode(errors="replace") for text in texts]
                outputs = apply_to_rows(step, tf.constant(rows)).numpy()
                results = zip(texts, rows, outputs, strict=True)
                return [text if output == row else output.decode() for text, row, output in results]
            case ByteLevelDecoder():
                decoded = zip(byte_alphabet.decode_tokens(texts), texts, strict=True)
                return [_decode_bytes(data) or text for data, text in decoded]
            case ByteFallback():
                return [
                    (_BYTE_TOKEN.fullmatch(t) and _decode_bytes(bytes.fromhex(t[3:5]))) or t
                    for t in texts
                ]
            case DropPrefixSpace() if is_first:
                return [text.removeprefix(" ") for text in texts]
        return list(texts)


def _decode_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def split_decoders(
    decoders: Sequence[Decoder],
) -> tuple[list[Decoder], list[Replace | StripDecoder]]:
    """Splits `decoders` into those applied to each token and those applied to the fused row."""
    token_steps: list[Decoder] = [] if decoders else [WordPieceDecoder("")]
    row_steps: list[Replace | StripDecoder] = []
    is_fused = False
    for index, step in enumerate(decoders):
        has_byte_fallback = ByteFallback() in token_steps
        match step:
            case Fuse():
                is_fused = True
            case DropPrefixSpace():
                token_steps.append(step)
            case Replace() | MetaspaceDecoder() if not is_fused:
                token_steps.append(step)
            case _ if not (
                is_fused or has_byte_fallback or (isinstance(step, CTCDecoder) and token_steps)
            ):
                token_steps.append(step)
                is_fused = isinstance(step, ByteLevelDecoder)
            case Replace() | StripDecoder() if is_fused:
                row_steps.append(step)
            case MetaspaceDecoder(replacement, drops_prefix_space):
                row_steps.append(Replace(replacement, "" if drops_prefix_space else " "))
            case BPEDecoder(suffix) if is_fused:
                row_steps.append(Replace(suffix, ""))
            case WordPieceDecoder() if is_fused:
                pass  # The fused row is a single first token, which this decoder does not change.
            case _:
                raise ValueError(
                    f"The decoder {type(step).__name__!r} is not supported at index {index} of the "
                    f"decoder sequence {[type(decoder).__name__ for decoder in decoders]}."
                )
    return token_steps, row_steps


def apply_to_rows(step: Replace | StripDecoder, rows: tf.Tensor) -> tf.Tensor:
    if isinstance(step, Replace):
        return build_replace_step(step)(Text.join(rows)).split_rows()
    content = re2.escape_literal(step.content)
    for pattern in (f"^{content}{{0,{step.start}}}", f"{content}{{0,{step.stop}}}$"):
        rows = tf.strings.regex_replace(rows, pattern, "", replace_global=False)
    return rows


def find_continuation_tokens(spec: TokenizerSpec) -> np.ndarray:
    """Returns a mask, indexed by id, of the tokens that continue a word: "##s", but not "Ġtea"."""
    word_starts = string.whitespace + (string.punctuation if spec.reads_bytes else "")
    return np.array(
        [text[:1] not in word_starts.encode() for text in TokenTexts(spec).compute_texts()]
    )
