"""Learns a byte-level BPE vocabulary."""

import dataclasses

from keras_tok.arguments import check_flag
from keras_tok.formats.vocabulary_files import read_byte_pair_spec
from keras_tok.spec import BPE, TokenizerSpec, byte_alphabet
from keras_tok.spec.normalizers import Lowercase
from keras_tok.training import corpus, sizes
from keras_tok.training.learning import learn_merges
from keras_tok.training.progress import Progress

_INITIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>", "<mask>", *byte_alphabet.ALPHABET)


def build_initial_spec(*, split_pattern: str, lowercase: bool) -> TokenizerSpec:
    """Returns a spec with the special tokens and the 256 bytes, and no merges."""
    spec = read_byte_pair_spec(_INITIAL_TOKENS, [], split_pattern=split_pattern)
    normalizers = (Lowercase(),) if check_flag("lowercase", lowercase) else ()
    return dataclasses.replace(spec, normalizers=normalizers)


def learn_spec(
    initial_spec: TokenizerSpec, data: corpus.TrainingData, vocabulary_size: int, progress: Progress
) -> TokenizerSpec:
    """Returns `initial_spec`, which already has the user's tokens, with learned merges."""
    minimum_size = len(_INITIAL_TOKENS + sizes.get_user_tokens(initial_spec))
    sizes.check_minimum_size(vocabulary_size, minimum_size)
    words, counts = corpus.count_words(data, initial_spec, progress)
    sizes.check_has_text(words)

    progress.set_description("Learning merges", refresh=False)
    # UTF-8 never has the byte 0xFF, so it can separate the words.
    encoded_words = byte_alphabet.encode_bytes(b"\xff".join(words)).split("\xff")
    merged_tokens = learn_merges(encoded_words, counts.tolist(), vocabulary_size - minimum_size)
    vocabulary, token_count = sizes.build_vocabulary(
        initial_spec, [*_INITIAL_TOKENS, *merged_tokens], vocabulary_size
    )
    # The trainer reports no pairs. As in tiktoken, a token's id is the rank of its merge.
    model = BPE(token_count, scores=tuple(-float(token_id) for token_id in range(token_count)))
    return dataclasses.replace(initial_spec, vocabulary=vocabulary, model=model)
