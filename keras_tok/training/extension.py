"""Continues training from an existing vocabulary, and appends the new tokens to it."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_tok.spec import (
    BPE,
    SPACE_SYMBOL,
    AddedToken,
    PieceLookup,
    TokenizerSpec,
    Unigram,
    WordLevel,
    WordPiece,
)
from keras_tok.spec.pre_tokenizers import SplitBeforeSpaces
from keras_tok.training import corpus, sizes
from keras_tok.training.candidates import Merge, find_missing_characters, generate_merges
from keras_tok.training.progress import Progress, open_progress_bar
from keras_tok.training.segmentation import Segmentation, Segmenter

# Sums of multiples of it are exact in float32, so that `tokenizers` sees the same ties.
_SCORE_STEP = 2.0**-10


def extend_spec(spec: TokenizerSpec, data: corpus.TrainingData, token_count: int) -> TokenizerSpec:
    """Returns `spec` with up to `token_count` more tokens, which follow all of its own."""
    if isinstance(spec.model, PieceLookup):
        raise ValueError(
            "Cannot extend Marian's or M2M100's tokenizer, whose pieces and ids come from "
            "different files. Add whole words with `with_added_tokens`, or `train` a new tokenizer."
        )
    with open_progress_bar() as progress:
        words, counts = _count_words(spec, data, progress)
        progress.set_description("Learning tokens", refresh=False)
        learn = _learn_words if isinstance(spec.model, WordLevel) else _learn_subwords
        extended = learn(spec, words, counts, token_count)

    learned_count = len(extended.vocabulary.tokens) - len(spec.vocabulary.tokens)
    if learned_count < token_count:
        sizes.warn_at_caller(
            f"The text gave {learned_count:,} new tokens, fewer than token_count={token_count:,}. "
            "Pass more text to learn more."
        )
    # A configured stop id may be a spare embedding row, which is now a new token.
    settings = spec.settings
    if spec.stop_token_ids != extended.stop_token_ids:
        settings = dataclasses.replace(settings, stop_token_ids=tuple(spec.stop_token_ids))
    return dataclasses.replace(extended, settings=settings)


def _count_words(
    spec: TokenizerSpec, data: corpus.TrainingData, progress: Progress
) -> tuple[list[bytes], np.ndarray]:
    """Returns the distinct words, as `Segmenter` takes them, and their counts."""
    escapes_spaces = spec.whitespace.escape_whitespace
    # As markers, user-defined pieces are not merged, and their characters need no tokens.
    pieces = (
        AddedToken(
            token.replace(SPACE_SYMBOL, " ") if escapes_spaces else token,
            special=False,
            is_piece=True,
            vocabulary_entry=token,
        )
        for token in spec.list_user_defined_pieces()
        if token not in spec.vocabulary.added_by_content
    )
    splitting_spec = dataclasses.replace(
        spec,
        vocabulary=dataclasses.replace(spec.vocabulary, added=(*spec.vocabulary.added, *pieces)),
    )
    if escapes_spaces:
        # The layer also splits wherever no old token spans two characters. New tokens may, so
        # split only before spaces, as for a model without byte fallback that has no tokens.
        splitting_spec = dataclasses.replace(
            splitting_spec,
            model=Unigram((None,), unknown_id=0),
            pre_tokenizers=spec.pre_tokenizers or (SplitBeforeSpaces(),),
        )
    words, counts = corpus.count_words(data, splitting_spec, progress)
    is_kept = [bool(word) and b"\0" not in word for word in words]  # The kernels take no NUL.
    words, counts = list(itertools.compress(words, is_kept)), counts[is_kept]
    sizes.check_has_text(words)
    if escapes_spaces:
        words = b"\xff".join(words).replace(b" ", SPACE_SYMBOL.encode()).split(b"\xff")
    return words, counts


def _learn_words(
    spec: TokenizerSpec, words: list[bytes], counts: np.ndarray, token_count: int
) -> TokenizerSpec:
    by_count = (words[index].decode() for index in np.argsort(-counts, kind="stable"))
    unknown = (word for word in by_count if word not in spec.vocabulary.ids)
    return _append_tokens(spec, list(itertools.islice(unknown, token_count)))


def _learn_subwords(
    spec: TokenizerSpec, words: list[bytes], counts: np.ndarray, token_count: int
) -> TokenizerSpec:
    characters = find_missing_characters(spec, words, counts, token_count)
    spec = _append_tokens(spec, characters, [_find_lowest_score(spec)] * len(characters))
    merge_count = token_count - len(characters)
    segmenter = Segmenter(spec, words)
    # Only BPE keeps every merge. A few more than needed save a second run of the trainer.
    expected_count = merge_count + merge_count // (64 if isinstance(spec.model, BPE) else 8) + 16
    segmentation = segmenter.segment(return_spans=True)
    merges = generate_merges(spec, words, counts, segmentation, expected_count)
    match spec.model:
        case WordPiece():
            tokens = (merge.token for merge in merges)
            selected = _select_used_tokens(spec, segmenter.segment, tokens, merge_count)
            return _append_tokens(spec, selected)
        case Unigram():
            return _learn_pieces(spec, segmenter, counts, merges, merge_count)
    return _append_merges(spec, list(itertools.islice(merges, merge_count)))


def _append_merges(spec: TokenizerSpec, merges: Sequence[Merge]) -> TokenizerSpec:
    """Ranks `merges` after all old ones, so that they only join tokens that BPE made before."""
    lowest = _find_lowest_score(spec)
    scores = [lowest - 1 - rank for rank in range(len(merges))]
    spec = _append_tokens(spec, [merge.token for merge in merges], scores)
    model, ids = spec.model, spec.vocabulary.ids
    assert isinstance(model, BPE)
    if model.scores:
        return spec
    pairs = tuple(ids[token] for merge in merges for token in (merge.left, merge.right))
    return dataclasses.replace(spec, model=dataclasses.replace(model, merges=model.merges + pairs))


def _learn_pieces(
    spec: TokenizerSpec,
    segmenter: Segmenter,
    counts: np.ndarray,
    merges: Iterator[Merge],
    merge_count: int,
) -> TokenizerSpec:
    """Selects Unigram pieces, and scores them by one step of Viterbi training. Old scores stay."""
    lowest = _find_lowest_score(spec)
    scores: dict[str, float] = {}
    parts: dict[str, Merge] = {}

    def get_score(token: str) -> float:
        return scores.get(token) or spec.model.scores[spec.vocabulary.ids[token]] or 0.0

    def set_score(token: str, score: float) -> None:
        """A piece must score above its two parts, or no segmentation would use it."""
        _, left, right = parts[token]
        minimum = get_score(left) + get_score(right) + 2 * _SCORE_STEP
        scores[token] = min(round(max(score, minimum) / _SCORE_STEP), -1) * _SCORE_STEP

    def generate_pieces() -> Iterator[str]:
        for merge in merges:
            parts[merge.token] = merge
            set_score(merge.token, lowest)
            yield merge.token

    def segment(pieces: Sequence[str]) -> Segmentation:
        return segmenter.segment(pieces, list(map(get_score, pieces)))

    candidates = generate_pieces()
    pieces = list(itertools.islice(candidates, merge_count))
    estimates = _estimate_scores(spec, segment(pieces), counts, len(pieces))
    for piece, estimate in zip(pieces, estimates.clip(lowest).tolist(), strict=True):
        set_score(piece, estimate)
    pieces = _select_used_tokens(spec, segment, itertools.chain(pieces, candidates), merge_count)
    return _append_tokens(spec, pieces, list(map(get_score, pieces)))


def _estimate_scores(
    spec: TokenizerSpec, segmentation: Segmentation, counts: np.ndarray, new_count: int
) -> np.ndarray:
    """Returns the log-probability of each new piece, on the scale of the old scores.

    The new text was only a part of the old model's, so the old pieces that it uses have lower
    scores than their frequencies suggest. The new pieces get the same mean offset.
    """
    old_count = spec.model.token_count
    weights = np.repeat(counts, np.diff(segmentation.row_splits))
    totals = np.bincount(segmentation.ids, weights, old_count + new_count)
    log_probabilities = np.log(totals.clip(1) / totals.sum())
    offsets = np.array(spec.model.scores, np.float64) - log_probabilities[:old_count]
    is_used = (totals[:old_count] > 0) & ~np.isnan(offsets)
    offset = offsets[is_used].mean() if is_used.any() else 0.0
    return log_probabilities[old_count:] + offset


def _select_used_tokens(
    spec: TokenizerSpec,
    segment: Callable[[Sequence[str]], Segmentation],
    candidates: Iterator[str],
    token_count: int,
) -> list[str]:
    """Returns the first `token_count` of `candidates` that the text uses once they are added.

    A token that only occurs inside longer ones is replaced by the next candidate. Removing an
    unused token changes no segmentation, so each round only has to check the effect of additions.
    """
    first_id, selected = spec.model.token_count, list[str]()
    while additions := list(itertools.islice(candidates, token_count - len(selected))):
        selected += additions
        use_counts = np.bincount(segment(selected).ids, minlength=first_id + len(selected))
        selected = list(itertools.compress(selected, use_counts[first_id:]))
    return selected


def _find_lowest_score(spec: TokenizerSpec) -> float:
    return min((score for score in spec.model.scores if score is not None), default=0.0)


def _append_tokens(
    spec: TokenizerSpec, tokens: Sequence[str], scores: Sequence[float] = ()
) -> TokenizerSpec:
    """Returns `spec` with `tokens` in its model. Added tokens that precede them get no score."""
    if not tokens:
        return spec
    model, vocabulary = spec.model, spec.vocabulary
    changes: dict[str, Any] = {}
    if model.scores:
        gap = [None] * (len(vocabulary.tokens) - model.token_count)
        changes["scores"] = (*model.scores, *gap, *scores)
    added = tuple(
        dataclasses.replace(token, precedes_extension=True)
        if vocabulary.ids[token.entry] >= model.token_count
        else token
        for token in vocabulary.added
    )
    vocabulary = dataclasses.replace(vocabulary, tokens=(*vocabulary.tokens, *tokens), added=added)
    if not isinstance(model, Unigram):
        changes["token_count"] = len(vocabulary.tokens)
    return dataclasses.replace(
        spec, vocabulary=vocabulary, model=dataclasses.replace(model, **changes)
    )
