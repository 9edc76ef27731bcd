"""The SentencePiece tokenizer, as in T5, XLM-R, DeBERTa-v3 and Mistral."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, Unpack

import keras

from keras_tok.arguments import check_choice, check_flag, check_integer
from keras_tok.formats.files import PathLike
from keras_tok.formats.proto import read_proto_spec
from keras_tok.spec import TokenizerSpec
from keras_tok.tokenizers.base import Tokenizer
from keras_tok.tokenizers.construction import LoadedSpec, TokenizerOptions, accept_loaded_spec
from keras_tok.training import run, sentence_piece, sizes
from keras_tok.training.corpus import TrainingData
from keras_tok.training.learning import MAX_SENTENCE_BYTES


@keras.saving.register_keras_serializable("keras_tok")
class SentencePieceTokenizer(Tokenizer):
    """Runs a Unigram or BPE model of the `sentencepiece` library, with or without byte fallback.

    Args:
        proto: A .model path, or its bytes.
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

    >>> tok = keras_tok.SentencePieceTokenizer.train(["the tea is hot"], 13)
    >>> tok = tok.with_added_tokens(["<x>"])
    >>> tok.detokenize(tok.tokenize("the <x> tea", special_tokens_in_strings=True))
    'the <x> tea'
    """

    @accept_loaded_spec(Tokenizer.__init__, "proto")
    def __init__(
        self,
        proto: PathLike | bytes,
        *,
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
        super().__init__(
            LoadedSpec(read_proto_spec(proto), proto),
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
        model_type: Literal["unigram", "bpe"] = "unigram",
        lowercase: bool = False,
        byte_fallback: bool = False,
        character_coverage: float = 1.0,
        max_sample_bytes: int = sentence_piece.MAX_SAMPLE_BYTES,
        **options: Unpack[TokenizerOptions],
    ) -> Self:
        """Returns a tokenizer with learned pieces, and <pad>, <unk>, <s>, </s> and <mask>.

        Args:
            data: A `tf.data.Dataset` or any iterable of strings, or one or more `Path`s.
            vocabulary_size: The number of tokens, special ones included.
            model_type: "unigram" or "bpe".
            lowercase: Whether to lowercase the text. Accents stay.
            byte_fallback: Whether to encode unknown characters as bytes, for 256 of the tokens.
            character_coverage: The fraction of the text's characters that must have a token.
            max_sample_bytes: More text than this is sampled at random, with a warning.
            **options: The constructor's other arguments. `special_tokens` are added to the five.
        """
        initial_spec = sentence_piece.build_initial_spec(
            lowercase=lowercase, byte_fallback=byte_fallback
        )
        learn = functools.partial(
            sentence_piece.learn_spec,
            model_type=check_choice("model_type", model_type, ("unigram", "bpe")),
            byte_fallback=check_flag("byte_fallback", byte_fallback),
            character_coverage=sizes.check_coverage(character_coverage),
            max_sample_bytes=check_integer(
                "max_sample_bytes", max_sample_bytes, minimum=MAX_SENTENCE_BYTES
            ),
        )
        return run.train_tokenizer(
            cls._from_spec, initial_spec, learn, data, vocabulary_size, dict(options)
        )

    @classmethod
    def _build_source_arguments(cls, spec: TokenizerSpec) -> dict[str, Any]:
        return {"proto": None}
