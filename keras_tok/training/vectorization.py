"""Builds the spec of a `SubwordVectorization` from text or from a list of tokens.

As in `TextVectorization`, words end at whitespace only, so a frequent word such as "[start]" is
learned as one token, and the only reserved ids are 0 for padding and 1 for unknown text.
"""

import collections
import dataclasses
import itertools
import re
import reprlib
import string
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from keras_tok.ops.core import unicode
from keras_tok.spec import (
    BPE,
    SPACE_SYMBOL,
    TokenizerSpec,
    Unigram,
    Vocabulary,
    WhitespaceOptions,
    WordPiece,
)
from keras_tok.spec.normalizers import Lowercase, Normalizer, Replace
from keras_tok.spec.pre_tokenizers import WHITESPACE_SPLIT, SplitAtClass, SplitBeforeSpaces
from keras_tok.training import corpus
from keras_tok.training.learning import MAX_SENTENCE_BYTES, learn_merges, run_trainer
from keras_tok.training.progress import open_progress_bar

RESERVED_TOKENS = ("", "[UNK]")
PADDING_ID, UNKNOWN_ID = 0, 1
SUFFIX_INDICATOR = "##"
MIN_TOKENS = 4  # The reserved tokens and one character.

_STRIP_PUNCTUATION = Replace(f"[{re.escape(string.punctuation)}]", "", is_regex=True)
NORMALIZERS_BY_NAME: dict[str | None, tuple[Normalizer, ...]] = {
    "lower_and_strip_punctuation": (Lowercase(), _STRIP_PUNCTUATION),
    "lower": (Lowercase(),),
    "strip_punctuation": (_STRIP_PUNCTUATION,),
    None: (),
}

# A spec reads "" as an unused id. No word has a space, so no learned token equals this one.
_PADDING_TOKEN = "<padding id>"
_MAX_WORD_CHARACTERS = 2**20  # BERT's limit of 100 would make a clause in Thai one unknown token.
_WORD_START = "\N{NO-BREAK SPACE}"  # No word contains it, and the trainer reads it as a letter.
_TRAINER_RESERVED = frozenset([*map(chr, range(0x20)), SPACE_SYMBOL, "▅"])
_MIN_COVERAGE = 0.9995  # The default of `sentencepiece`.
_MAX_PART_BYTES = MAX_SENTENCE_BYTES // 2 - 1
_TRAINER_THREADS = 16  # A constant, since it sets the order of floating-point sums.


def build_spec(
    tokens: Sequence[str],
    model_type: str,
    normalizers: tuple[Normalizer, ...],
    scores: Iterable[float] = (),
) -> TokenizerSpec:
    """Returns the spec whose ids from 2 on are `tokens`. Only "unigram" needs their `scores`."""
    vocabulary = Vocabulary((_PADDING_TOKEN, RESERVED_TOKENS[UNKNOWN_ID], *tokens))
    token_count = len(vocabulary.tokens)
    if model_type == "wordpiece":
        # One unknown character makes its whole word unknown, so each Chinese character is a word,
        # as in BERT. A provided vocabulary may have longer ones, which must stay reachable.
        longer = "".join(t for t in tokens if len(t.removeprefix(SUFFIX_INDICATOR)) > 1)
        cjk = unicode.get_class_members("cjk")
        has_cjk_words = np.isin(unicode.encode_code_points(longer), cjk).any()
        splits = (WHITESPACE_SPLIT,) if has_cjk_words else (WHITESPACE_SPLIT, SplitAtClass("cjk"))
        word_piece = WordPiece(token_count, UNKNOWN_ID, SUFFIX_INDICATOR, _MAX_WORD_CHARACTERS)
        return TokenizerSpec(vocabulary, word_piece, normalizers, pre_tokenizers=splits)
    model: BPE | Unigram = Unigram((None, None, *scores), UNKNOWN_ID)
    if model_type == "bpe":  # A token's index is the rank of its merge.
        ranks = (None, None, *(-float(index) for index in range(len(tokens))))
        model = BPE(token_count, scores=ranks, byte_level=False, unknown_id=UNKNOWN_ID)
    whitespace = WhitespaceOptions(
        escape_whitespace=True, collapse_whitespace="whitespace", prefix_text=True
    )
    return TokenizerSpec(vocabulary, model, normalizers, whitespace, (SplitBeforeSpaces(),))


def check_tokens(tokens: Sequence[str], model_type: str) -> None:
    """Raises `ValueError` unless `tokens`, which follow the reserved ones, suit `model_type`."""
    if not tokens:
        raise ValueError("Received a vocabulary with no tokens but the reserved ones.")
    whitespace = set(map(chr, unicode.get_class_members("whitespace")))
    for token, count in collections.Counter(tokens).items():
        if token in RESERVED_TOKENS:
            raise ValueError(
                f"Received a vocabulary with the reserved token {token!r} among the others. Start "
                f"it with {list(RESERVED_TOKENS)}, or omit both. To keep the ids of a pretrained "
                "vocabulary, use `keras_tok.WordPieceTokenizer`."
            )
        if count > 1 or not whitespace.isdisjoint(token):
            problem = f"{count} times" if count > 1 else "with whitespace"
            raise ValueError(
                f"Received a vocabulary that has the token {reprlib.repr(token)} {problem}. "
                "Expected distinct tokens without whitespace, and in a file one token a line."
            )
    is_bpe = SPACE_SYMBOL in tokens and SUFFIX_INDICATOR + SPACE_SYMBOL not in tokens
    if model_type == "bpe" and SPACE_SYMBOL not in tokens:
        raise ValueError(
            f"Received model_type='bpe' and a vocabulary without the word-start token "
            f"{SPACE_SYMBOL!r}. For whole words and '##' tokens, pass model_type='wordpiece'."
        )
    if model_type == "wordpiece" and is_bpe:
        raise ValueError(
            f"Received model_type='wordpiece' and a vocabulary whose words start with "
            f"{SPACE_SYMBOL!r}. If it is from a BPE layer, pass model_type='bpe'."
        )


def learn_spec(
    batches: Iterable[tf.Tensor],
    max_tokens: int,
    model_type: str,
    normalizers: tuple[Normalizer, ...],
) -> TokenizerSpec:
    """Returns a spec of at most `max_tokens` tokens. Only the distinct words are held in memory."""
    counting_spec = build_spec((), "wordpiece", normalizers)
    if model_type != "wordpiece":
        counting_spec = dataclasses.replace(counting_spec, pre_tokenizers=(WHITESPACE_SPLIT,))
    token_budget = max_tokens - len(RESERVED_TOKENS)
    with open_progress_bar() as progress:
        encoded_words, counts = corpus.count_words(batches, counting_spec, progress)
        progress.set_description("Learning subwords", refresh=False)
        words = list(map(bytes.decode, encoded_words))
        # WordPiece has two tokens for each character. The other models have one for a word's start.
        capacity = token_budget // 2 if model_type == "wordpiece" else token_budget - 1
        alphabet = _select_alphabet(words, counts, capacity)
        fragments = _count_fragments(words, counts, alphabet)
        if model_type == "unigram":
            scores = _learn_scores(fragments, token_budget)
            return build_spec(list(scores), model_type, normalizers, scores.values())
        tokens = _learn_tokens(fragments, alphabet, token_budget, model_type)
        return build_spec(tokens, model_type, normalizers)


def _select_alphabet(words: list[str], counts: np.ndarray, capacity: int) -> list[str]:
    """Returns at most `capacity` characters, the most frequent first.

    Rare characters get at most half of `capacity`, which leaves ids for subwords.
    """
    weights = np.repeat(counts, list(map(len, words)))
    totals = np.bincount(unicode.encode_code_points("".join(words)), weights)
    code_points = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    alphabet = [c for c in map(chr, code_points) if c not in _TRAINER_RESERVED]
    if not alphabet:
        raise ValueError(
            "Received no text to adapt to. Expected at least one word after `standardize`. A "
            "generator or an open file can be read only once, so create one for each `adapt`."
        )
    coverage = np.cumsum(totals[list(map(ord, alphabet))])
    frequent_count = int(np.searchsorted(coverage, _MIN_COVERAGE * coverage[-1])) + 1
    return alphabet[: min(capacity, max(capacity // 2, frequent_count))]


def _count_fragments(words: list[str], counts: np.ndarray, alphabet: list[str]) -> dict[str, int]:
    """Marks the start of each word, and splits it at the characters outside `alphabet`."""
    separators = dict.fromkeys(map(ord, set("".join(words)).difference(alphabet)), " ")
    fragments: collections.Counter[str] = collections.Counter()
    for word, count in zip(words, counts.tolist(), strict=True):
        for fragment in (_WORD_START + word).translate(separators).split(" "):
            fragments[fragment] += count
    del fragments[""]
    return fragments


def _learn_tokens(
    fragments: dict[str, int], alphabet: list[str], token_budget: int, model_type: str
) -> list[str]:
    """Returns the characters and then BPE's merges, in the notation of `model_type`."""
    merge_limit = min(token_budget, sum(map(len, fragments)))
    merged = learn_merges(list(fragments), fragments.values(), merge_limit)
    if model_type == "bpe":
        tokens = [t.replace(_WORD_START, SPACE_SYMBOL) for t in (_WORD_START, *alphabet, *merged)]
    else:
        initials = [_WORD_START + character for character in alphabet]
        tokens = [
            token[1:] if token.startswith(_WORD_START) else SUFFIX_INDICATOR + token
            for token in (*initials, *alphabet, *merged)
        ]
    distinct = (token for token in dict.fromkeys(tokens) if token not in RESERVED_TOKENS)
    return list(itertools.islice(distinct, token_budget))


def _learn_scores(fragments: dict[str, int], token_budget: int) -> dict[str, float]:
    """Returns the Unigram score of each token, the highest first."""
    words = (
        (part, count)
        for fragment, count in fragments.items()
        for part in corpus.split_row(fragment.removeprefix(_WORD_START).encode(), _MAX_PART_BYTES)
        if part
    )
    # The trainer's candidates are the substrings with two different continuations. In a row that
    # has the word twice, the whole word is one of them.
    proto = run_trainer(
        (b"%b %b\t%d" % (word, word, count) for word, count in words),
        input_format="tsv",
        model_type="unigram",
        num_threads=_TRAINER_THREADS,
        vocab_size=token_budget + 1,  # It adds its own unknown piece.
        bos_id=-1,
        eos_id=-1,
        unk_piece="<unknown piece>",
        character_coverage=1.0,
        split_by_unicode_script=False,
        split_by_number=False,
    )
    return {
        piece.piece: piece.score for piece in proto.pieces[1:] if piece.piece not in RESERVED_TOKENS
    }
