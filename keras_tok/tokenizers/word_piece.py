"""The WordPiece tokenizer, as in BERT."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

import keras

from keras_tok.formats.vocabulary_files import VocabularySource, read_word_piece_spec
from keras_tok.spec import TokenizerSpec
from keras_tok.tokenizers.base import Tokenizer
from keras_tok.tokenizers.construction import LoadedSpec, TokenizerOptions, accept_loaded_spec
from keras_tok.training import run, sizes, word_piece
from keras_tok.training.corpus import TrainingData


@keras.saving.register_keras_serializable("keras_tok")
class WordPieceTokenizer(Tokenizer):
    """Splits text at spaces and punctuation, and each word into the longest tokens that fit.

    Args:
        vocabulary: A vocab.txt path, a list of tokens, or a dict from token to id.
        lowercase: Whether to lowercase the text. By default, if no token has a capital.
        strip_accents: Whether to drop accents. By default, only if `lowercase` is None too,
            and no token has a capital or an accent.
        split: Whether to split the text into words. If not, each string is one word.
        split_on_cjk: Whether each Chinese character is a word.
        suffix_indicator: The prefix of a token that continues a word.
        oov_token: The token for a word that the vocabulary cannot encode.
        sequence_length: If set, each row is truncated or padded to it. Otherwise rows are ragged.
        special_tokens: More special tokens, as a list or as a dict from token to id. A token that
            the vocabulary lacks gets the next free id.
        special_tokens_in_strings: Whether a special token in the text produces its id.
        start_token: The start token, if it is not a default one such as `<s>` or `[CLS]`.
        end_token: The end token, likewise.
        pad_token: The pad token, likewise.
        mask_token: The mask token, likewise.
        add_prefix_space: Whether a space is put before the text. None follows the model's files.
        sampling_alpha: Must be None, since WordPiece has only one segmentation of a word.
        add_bos: Whether the ids begin with the start token.
        add_eos: Whether the ids finish with the end token.
        dtype: The integer dtype of the ids. Defaults to "int32".
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "tea", "##s", "!"], lowercase=True)
    >>> tok(["Teas, tea!"])
    [[1, 2, 0, 1, 3]]
    """

    @accept_loaded_spec(
        Tokenizer.__init__,
        *("vocabulary", "lowercase", "strip_accents", "split", "split_on_cjk"),
        *("suffix_indicator", "oov_token"),
    )
    def __init__(
        self,
        vocabulary: VocabularySource,
        *,
        lowercase: bool | None = None,
        strip_accents: bool | None = None,
        split: bool = True,
        split_on_cjk: bool = True,
        suffix_indicator: str = "##",
        oov_token: str = "[UNK]",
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
        spec = read_word_piece_spec(
            vocabulary,
            lowercase=lowercase,
            strip_accents=strip_accents,
            split=split,
            split_on_cjk=split_on_cjk,
            suffix_indicator=suffix_indicator,
            oov_token=oov_token,
        )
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
    def train(
        cls,
        data: TrainingData,
        vocabulary_size: int,
        *,
        lowercase: bool = False,
        strip_accents: bool = False,
        split: bool = True,
        split_on_cjk: bool = True,
        suffix_indicator: str = "##",
        oov_token: str = "[UNK]",
        character_coverage: float = 1.0,
        **options: Unpack[TokenizerOptions],
    ) -> Self:
        """Returns a tokenizer with a learned vocabulary, and BERT's special tokens and template.

        Args:
            data: A `tf.data.Dataset` or any iterable of strings, or one or more `Path`s.
            vocabulary_size: The number of tokens, special ones included.
            character_coverage: The fraction of the text's characters that must have a token.
            **options: The constructor's other arguments. `special_tokens` are added to BERT's.

        >>> tok = keras_tok.WordPieceTokenizer.train(["tea tea teas"], 15)
        >>> [tok.id_to_token(i) for i in tok(["teas"])[0]]
        ['tea', '##s']
        """
        initial_spec = word_piece.build_initial_spec(
            lowercase=lowercase,
            strip_accents=strip_accents,
            split=split,
            split_on_cjk=split_on_cjk,
            suffix_indicator=suffix_indicator,
            oov_token=oov_token,
        )
        coverage = sizes.check_coverage(character_coverage)
        learn = functools.partial(word_piece.learn_spec, character_coverage=coverage)
        return run.train_tokenizer(
            cls._from_spec, initial_spec, learn, data, vocabulary_size, dict(options)
        )

    @classmethod
    def _build_source_arguments(cls, spec: TokenizerSpec) -> dict[str, Any]:
        return {"vocabulary": list(spec.vocabulary.tokens)}
