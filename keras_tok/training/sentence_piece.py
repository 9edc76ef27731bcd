"""Learns a SentencePiece vocabulary, from a sample of the text if it is large."""

import dataclasses
import heapq
import random
import re
from collections.abc import Iterable, Iterator

from keras_tok.arguments import check_flag
from keras_tok.formats.proto import read_proto_spec
from keras_tok.spec import BPE, SPACE_SYMBOL, TokenizerSpec, Unigram, Vocabulary, WhitespaceOptions
from keras_tok.spec.normalizers import Lowercase, Normalizer, Replace, UnicodeNormalization
from keras_tok.training import corpus, sizes
from keras_tok.training.learning import MAX_SENTENCE_BYTES, run_trainer
from keras_tok.training.progress import Progress

MAX_SAMPLE_BYTES = 2**26  # The trainer's memory use is about 20 times the size of its text.

_SPECIAL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>", "<mask>")
_UNKNOWN_ID = 1
_THREAD_COUNT = 16  # Fixed, since it determines the order of summation, and so the scores.
_TRAINER_UNKNOWN = "▅".encode()  # The trainer skips a sentence that contains it.
_SIZE_ERROR = re.compile(r"smaller than required_chars\. \d+ vs (\d+)")


def build_initial_spec(*, lowercase: bool, byte_fallback: bool) -> TokenizerSpec:
    """Returns a spec with no learned pieces. Unlike sentencepiece's NFKC, NFC keeps "№" and "²"."""
    normalizers: list[Normalizer] = [UnicodeNormalization("NFC")]
    if check_flag("lowercase", lowercase):
        normalizers.append(Lowercase())
    if not byte_fallback:  # They would be unknown, since lines contain no line break.
        normalizers.append(Replace(r"[\t\n\r]", " ", is_regex=True))
    vocabulary = Vocabulary((*_SPECIAL_TOKENS, SPACE_SYMBOL))
    return TokenizerSpec(
        vocabulary.with_default_special_tokens(_SPECIAL_TOKENS),
        Unigram((*[None] * len(_SPECIAL_TOKENS), 0.0), _UNKNOWN_ID),
        tuple(normalizers),
        WhitespaceOptions(escape_whitespace=True, prefix_text=True, prefix_always=True),
        offset_style="abutting",
    )


def learn_spec(
    initial_spec: TokenizerSpec,
    data: corpus.TrainingData,
    vocabulary_size: int,
    progress: Progress,
    *,
    max_sample_bytes: int,
    **trainer_options: object,
) -> TokenizerSpec:
    """Returns `initial_spec`, which already has the user's tokens, with learned pieces."""
    passages = corpus.generate_passages(
        data, dataclasses.replace(initial_spec, whitespace=WhitespaceOptions()), progress
    )
    sentences = _sample_sentences(_generate_sentences(passages), max_sample_bytes)
    sizes.check_has_text(sentences)

    progress.set_description("Learning pieces", refresh=False)
    user_token_count = len(sizes.get_user_tokens(initial_spec))
    try:
        proto = run_trainer(
            sentences,
            vocab_size=max(
                vocabulary_size - user_token_count, _compute_minimum_trainer_size(trainer_options)
            ),
            num_threads=_THREAD_COUNT,
            pad_id=0,
            unk_id=_UNKNOWN_ID,
            bos_id=2,
            eos_id=3,
            control_symbols=["<mask>"],
            add_dummy_prefix=initial_spec.whitespace.prefix_text,
            **trainer_options,
        )
    except RuntimeError as error:
        if match := _SIZE_ERROR.search(str(error)):
            sizes.check_minimum_size(
                vocabulary_size, int(match[1]) + user_token_count, sizes.COVERAGE_ADVICE
            )
        raise
    sizes.check_minimum_size(vocabulary_size, len(proto.pieces) + user_token_count)

    learned = read_proto_spec(proto.SerializeToString())
    model = learned.model
    assert isinstance(model, Unigram | BPE)
    vocabulary, token_count = sizes.build_vocabulary(
        initial_spec, learned.vocabulary.tokens, vocabulary_size
    )
    scores = tuple(model.scores[learned.vocabulary.ids[t]] for t in vocabulary.tokens[:token_count])
    if isinstance(model, BPE):
        model = dataclasses.replace(model, token_count=token_count)
    return dataclasses.replace(
        initial_spec, vocabulary=vocabulary, model=dataclasses.replace(model, scores=scores)
    )


def _compute_minimum_trainer_size(trainer_options: dict[str, object]) -> int:
    """Returns the `vocab_size` below which the trainer fails before it counts the alphabet."""
    return len(_SPECIAL_TOKENS) + 1 + (256 if trainer_options["byte_fallback"] else 0)


def _generate_sentences(passages: Iterable[bytes]) -> Iterator[bytes]:
    """Splits passages that the trainer would skip. It adds each sentence's prefix space itself."""
    for passage in passages:
        for sentence in corpus.split_row(
            passage.replace(_TRAINER_UNKNOWN, b" "), MAX_SENTENCE_BYTES
        ):
            if sentence.strip():
                yield sentence.removeprefix(b" ")


def _sample_sentences(sentences: Iterable[bytes], max_bytes: int) -> list[bytes]:
    """Returns `sentences` in order, or a seeded random sample of them that fits in `max_bytes`."""
    generator = random.Random(0)
    heap: list[tuple[float, int, bytes]] = []
    sample_bytes = total_bytes = 0
    minimum_key = 0.0  # The highest evicted key. Admitting lower ones would favour short sentences.
    for index, sentence in enumerate(sentences):
        total_bytes += len(sentence)
        if (key := generator.random()) >= minimum_key:
            heapq.heappush(heap, (key, index, sentence))
            sample_bytes += len(sentence)
        while sample_bytes > max_bytes:
            minimum_key, _, evicted = heapq.heappop(heap)
            sample_bytes -= len(evicted)
    if sample_bytes < total_bytes:
        sizes.warn_at_caller(
            f"Training on a random sample of {sample_bytes:,} of the text's {total_bytes:,} bytes, "
            f"to stay within max_sample_bytes={max_bytes:,}. Increase it to use more text, and "
            "more memory."
        )
    return [sentence for _, _, sentence in sorted(heap, key=lambda entry: entry[1])]
