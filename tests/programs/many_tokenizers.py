"""Prints the megabytes leaked by each deleted tokenizer, then the error in a forked process."""

import ctypes
import gc
import itertools
import os
from pathlib import Path

import keras_tok

WORDS = [f"w{index}x" for index in range(100_000)]
TOKENIZER_COUNT = int(os.environ.get("TOKENIZERS", 12))


def measure_resident_megabytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def build_and_call_tokenizer(index):
    if index % 2:
        tokenizer = keras_tok.WordPieceTokenizer(["[UNK]", *WORDS])
    else:
        letters = list(map(chr, range(0x21, 0x7F)))
        merges = list(itertools.product(letters, repeat=2))
        tokenizer = keras_tok.BytePairTokenizer([*letters, *map("".join, merges)], merges)
    tokenizer.detokenize(tokenizer("w1x tea"))


for index in range(4):
    build_and_call_tokenizer(index)
initial_megabytes = measure_resident_megabytes()
for index in range(TOKENIZER_COUNT):
    build_and_call_tokenizer(index)
print((measure_resident_megabytes() - initial_megabytes) / TOKENIZER_COUNT, flush=True)

tokenizer = keras_tok.WordPieceTokenizer(["[UNK]"])
if not os.fork():
    try:
        tokenizer("tea")
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
