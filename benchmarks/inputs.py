"""Provides the text of each task, which is the same for every implementation."""

import itertools
import random
import re
from pathlib import Path

import numpy as np
from cases import ENTITY_LABELS

BATCH_SIZE = 256
# This first line is not timed. It triggers the slow paths, so that their setup is not timed either.
WARM_UP_LINE = "Cafe\u0301  au lait, 茶\tand tea"
MIXED_TEXTS = ("english", "technical", "code")


class Inputs:
    def __init__(self, settings):
        self._settings, self._texts = settings, {}

    def get_lines(self, text):
        if text not in self._texts:
            self._texts[text] = self._mix_texts() if text == "mix" else self._read_shuffled(text)
        return [WARM_UP_LINE, *self._texts[text]]

    def _read_shuffled(self, text):
        """Returns paragraphs, or blocks of ten lines of code, shuffled with a fixed seed."""
        files = map(Path, self._settings[text])
        lines = [line for file in files for line in file.read_text("utf-8-sig").split("\n") if line]
        if text == "code":
            lines = ["\n".join(block) for block in split_batches(lines, 10)]
        else:
            lines = [paragraph for line in lines for paragraph in _split_paragraphs(line)]
        random.Random(0).shuffle(lines)
        return lines

    def _mix_texts(self):
        """Returns an equal number of bytes from each of `MIXED_TEXTS`."""
        parts = [self._read_shuffled(text) for text in MIXED_TEXTS if self._settings[text]]
        size = min(map(count_bytes, parts))
        lines = [line for part in parts for line in part[: len(part) * size // count_bytes(part)]]
        random.Random(0).shuffle(lines)
        return lines

    def split_training_lines(self, text):
        """Returns the lines to train on, and the held-out lines."""
        lines = self._read_shuffled(f"train_{text}")
        return lines[len(lines) // 10 :], lines[: len(lines) // 10]

    def get_path(self, model, name=""):
        """Returns the path of a model's directory or file."""
        return Path(self._settings["models"][model]) / name


def _split_paragraphs(line):
    """Splits a line that holds a whole document after every fifth sentence."""
    if len(line) < 3000:
        return [line]
    sentences = re.split(r"(?<=[.!?]) ", line)
    return [" ".join(sentences[start : start + 5]) for start in range(0, len(sentences), 5)]


def count_bytes(value):
    if isinstance(value, dict):
        return count_bytes(value["content"])
    if isinstance(value, str):
        return len(value.encode())
    return sum(map(count_bytes, value)) if isinstance(value, list | tuple) else 0


def split_batches(items, size=BATCH_SIZE):
    return [items[start : start + size] for start in range(0, len(items) - size + 1, size)]


def build_conversation_batches(lines, message_count=4, batch_size=64):
    roles = itertools.cycle(("user", "assistant"))
    messages = [{"role": next(roles), "content": line} for line in lines]
    return split_batches(split_batches(messages, message_count), batch_size)


def build_document_batches(lines):
    """Returns batches of 8 documents with 32 paragraphs each."""
    return split_batches(["\n\n".join(batch) for batch in split_batches(lines, 32)], 8)


def build_question_batches(lines):
    """Returns (questions, contexts) batches. The answer is always the character span 0 to 5."""
    contexts = [line for line in lines if len(line) > 200]
    return [([context[-60:] for context in batch], batch) for batch in split_batches(contexts)]


def generate_logits(shape):
    """Returns random logits in which about a tenth of the tokens are inside an entity."""
    logits = np.random.default_rng(0).normal(size=(*shape, len(ENTITY_LABELS))).astype(np.float32)
    logits[..., 0] += 3
    return logits


def build_sentence_batches(lines):
    return split_batches([line.split()[:60] for line in lines])
