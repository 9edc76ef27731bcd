"""Runs the trainers of the `sentencepiece` library."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_tok.formats.proto import parse_proto
from keras_tok.ops.core import unicode
from keras_tok.training import trainer_process

MAX_SENTENCE_BYTES = 4096
_MAX_IN_PROCESS_CHARACTERS = 2**20  # More take the trainer long enough to need Ctrl-C.
_MAX_WORD_UNITS = 256
_MAX_TOKEN_UNITS = 64
# Code points with no special meaning to the trainer. Low ones are shorter in UTF-8, so faster.
_LOW_UNITS, _FIRST_HIGH_UNIT = range(0x100, 0x2580), 0x10000


def run_trainer(sentences: Iterable[str | bytes], **options: Any) -> Any:
    """Returns the proto for normalized `sentences`. It may have fewer pieces than `vocab_size`."""
    sentences = list(sentences)
    options |= {
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "max_sentence_length": MAX_SENTENCE_BYTES,
        "hard_vocab_limit": False,
        "minloglevel": 2,
    }
    is_small = sum(map(len, sentences)) < _MAX_IN_PROCESS_CHARACTERS
    result = (trainer_process.train_proto if is_small else _train_in_subprocess)(sentences, options)
    if isinstance(result, RuntimeError):
        raise result
    return parse_proto(result)


def _train_in_subprocess(sentences: list[Any], options: dict[str, Any]) -> bytes | RuntimeError:
    """Runs the trainer where Ctrl-C can terminate it, since it never checks for signals."""
    process = subprocess.run(
        [sys.executable, "-P", trainer_process.__file__],
        input=pickle.dumps((sentences, options)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if process.returncode:
        raise RuntimeError(
            f"The trainer exited with the status {process.returncode}. If it ran out of memory, "
            f"train on less text. Its stderr: {process.stderr.decode(errors='replace')[-1000:]}"
        )
    return pickle.loads(process.stdout)


def learn_merges(words: list[str], counts: Iterable[int], limit: int) -> list[str]:
    """Returns BPE's tokens in order: ["abc", "ab"], [1, 2], 2 -> ["ab", "abc"]

    `words` must not contain the characters that the trainer reserves: spaces, control characters,
    ▁ and ▅.
    """
    if not limit:
        return []
    proto = run_trainer(
        _generate_tsv_rows(words, counts),
        input_format="tsv",
        model_type="bpe",
        num_threads=2,  # Only for reading the words. Merging uses one.
        vocab_size=limit + len(compute_alphabet(words)) + 1,  # It adds its unknown piece.
        bos_id=-1,
        eos_id=-1,
        unk_piece="<not a word>",
        character_coverage=1.0,
        max_sentencepiece_length=_MAX_TOKEN_UNITS,
        add_dummy_prefix=False,
        split_by_whitespace=False,
        split_by_unicode_script=False,
        split_by_number=False,
    )
    _, *pieces = (piece.piece for piece in proto.pieces)
    return [piece for piece in pieces if len(piece) > 1][:limit]


def choose_first_unit(unit_count: int) -> int:
    """Returns the start of `unit_count` code points that `learn_merges` takes as characters."""
    return _LOW_UNITS.start if unit_count <= len(_LOW_UNITS) else _FIRST_HIGH_UNIT


def split_units(units: np.ndarray, word_starts: np.ndarray) -> list[str]:
    """Returns code points as words: [97, 98, 99], [0, 2] -> ["ab", "c"]"""
    spaced = np.insert(units.astype(np.int32), word_starts[1:], ord(" "))
    return spaced.tobytes().decode("utf-32-le").split(" ")


def compute_alphabet(words: list[str]) -> list[str]:
    """Returns the sorted distinct characters: ["tea", "at"] -> ["a", "e", "t"]"""
    return list(map(chr, np.flatnonzero(np.bincount(unicode.encode_code_points("".join(words))))))


def _generate_tsv_rows(words: list[str], counts: Iterable[int]) -> Iterator[str]:
    for word, count in zip(words, counts, strict=True):
        if len(word) <= _MAX_WORD_UNITS:
            yield f"{word}\t{count}"
        else:
            starts = range(0, len(word), _MAX_WORD_UNITS)
            yield from (f"{word[start : start + _MAX_WORD_UNITS]}\t{count}" for start in starts)
