"""The byte-level BPE tokenizer, as in GPT-2."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

import keras

from keras_tok.formats.files import PathLike
from keras_tok.formats.vocabulary_files import (
    MergesSource,
    VocabularySource,
    read_byte_pair_spec,
    read_tiktoken_spec,
)
from keras_tok.spec import TokenizerSpec
from keras_tok.tokenizers.base import Tokenizer
from keras_tok.tokenizers.construction import LoadedSpec, TokenizerOptions, accept_loaded_spec
from keras_tok.training import byte_pair, run
from keras_tok.training.corpus import TrainingData


@keras.saving.register_keras_serializable("keras_tok")
class BytePairTokenizer(Tokenizer):
    """Splits text by a pattern, and merges the bytes of each word.

    Args:
        vocabulary: A vocab.json path, a dict from token to id, or a list of tokens.
        merges: A merges.txt path, or a list of merges such as `"a b"` or `("a", "b")`.
        split_pattern: "gpt2", "cl100k", "o200k", "llama3", "qwen2", "tekken", or a regex.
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

    >>> tok = keras_tok.BytePairTokenizer(["a", "b", "Ġ", "ab", "Ġab"], ["a b", "Ġ ab"])
    >>> tok(["ab aba"])
    [[3, 4, 0]]
    """

    @accept_loaded_spec(Tokenizer.__init__, "vocabulary", "merges", "split_pattern")
    def __init__(
        self,
        vocabulary: VocabularySource,
        merges: MergesSource,
        *,
        split_pattern: str = "gpt2",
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
    ) -> None:
        spec = read_byte_pair_spec(vocabulary, merges, split_pattern=split_pattern)
        super().__init__(
            LoadedSpec(spec, vocabulary),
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

    @classmethod
    def from_tiktoken(
        cls, path: PathLike, *, split_pattern: str, **options: Unpack[TokenizerOptions]
    ) -> Self:
        """Returns the tokenizer of a rank file. Pass `special_tokens` as a dict of ids."""
        return cls._from_spec(
            read_tiktoken_spec(path, split_pattern=split_pattern), path, **options
        )

    @classmethod
    def train(
        cls,
        data: TrainingData,
        vocabulary_size: int,
        *,
        split_pattern: str = "gpt2",
        lowercase: bool = False,
        **options: Unpack[TokenizerOptions],
    ) -> Self:
        """Returns a tokenizer with learned merges, and RoBERTa's special tokens and template.

        Args:
            data: A `tf.data.Dataset` or any iterable of strings, or one or more `Path`s.
            vocabulary_size: The number of tokens, special ones and the 256 bytes included.
            lowercase: Whether to lowercase the text. Accents stay.
            **options: The constructor's other arguments. `special_tokens` are added to RoBERTa's.

        >>> tok = keras_tok.BytePairTokenizer.train(["tea", "tea", "teas"], 263)
        >>> [tok.id_to_token(i) for i in tok(["teas"])[0]]
        ['tea', 's']
        """
        initial_spec = byte_pair.build_initial_spec(
            split_pattern=split_pattern, lowercase=lowercase
        )
        return run.train_tokenizer(
            cls._from_spec, initial_spec, byte_pair.learn_spec, data, vocabulary_size, dict(options)
        )

    @classmethod
    def _build_source_arguments(cls, spec: TokenizerSpec) -> dict[str, Any]:
        return {"vocabulary": list(spec.vocabulary.tokens), "merges": None}
