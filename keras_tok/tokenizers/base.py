"""The layer that every tokenizer is: its options and its public methods."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import tensorflow as tf

from keras_tok.arguments import MAX_LENGTH, check_choice, check_flag, check_integer, check_length
from keras_tok.formats.checks import check_sampling_alpha, check_spec
from keras_tok.formats.files import report_file_errors
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import (
    AnyTensor,
    convert_outputs,
    convert_to_integers,
    convert_to_text,
)
from keras_tok.layers.tracing import disable_autograph, run_on_cpu
from keras_tok.layers.types import IntegerOutput, NumberInput, Tensor, TextInput, TextOutput
from keras_tok.ops.tasks.padding import count_special_tokens
from keras_tok.spec import TemplateItem, TokenizerSpec
from keras_tok.tokenizers import visualization
from keras_tok.tokenizers.chunking import chunk_texts
from keras_tok.tokenizers.construction import LoadedSpec
from keras_tok.tokenizers.pipeline import TokenizerPipeline
from keras_tok.tokenizers.streaming import DecodeStream
from keras_tok.tokenizers.string_arguments import check_strings
from keras_tok.tokenizers.user_tokens import add_user_tokens
from keras_tok.tokenizers.vocabulary_layer import VocabularyLayer


class Tokenizer(VocabularyLayer):
    """Converts text to token ids and back.

    Create one with `from_pretrained` or with a subclass. The subclasses differ only in the files
    that they read.

    Args:
        loaded_spec: The vocabulary and the stages, as a subclass has read them.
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

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "hot", "tea", "##s"])
    >>> tok(["hot teas", "tea"])
    [[2, 3, 4], [3]]
    >>> tok.detokenize([2, 3, 4])
    'hot teas'
    """

    special_tokens_in_strings = Option(check_flag)
    sequence_length = Option(check_length)
    add_bos = Option(check_flag)
    add_eos = Option(check_flag)

    @run_on_cpu
    def __init__(
        self,
        loaded_spec: LoadedSpec,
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
        super().__init__(dtype=dtype, name=name, trainable=trainable)
        spec = add_user_tokens(
            loaded_spec.spec,
            special_tokens or (),
            special=True,
            special_tokens_map={
                "start": start_token,
                "end": end_token,
                "pad": pad_token,
                "mask": mask_token,
            },
        )
        if add_prefix_space is not None:
            spec = spec.with_prefix_space(check_flag("add_prefix_space", add_prefix_space))
        if sampling_alpha is not None:
            spec = spec.with_sampling_alpha(check_sampling_alpha(spec.model, sampling_alpha))
        with report_file_errors(loaded_spec.source):
            check_spec(spec)
            self._spec, self._pipeline = spec, TokenizerPipeline(spec)
        self.special_tokens_in_strings = special_tokens_in_strings
        self.sequence_length = sequence_length
        self.add_bos, self.add_eos = add_bos, add_eos
        self._check_options()

    @property
    def sampling_alpha(self) -> float | None:
        """The parameter of subword sampling, or None if the tokenizer never samples."""
        return self._spec.model.sampling_alpha

    def call(
        self,
        inputs: TextInput,
        *,
        special_tokens_in_strings: bool | None = None,
        return_lengths: bool = False,
        training: bool | None = None,
    ) -> IntegerOutput | dict[str, Tensor]:
        """Returns the ids of a string or of nested strings, with one more axis.

        They are lists for Python input, a tensor for a TensorFlow tensor, and a dense tensor
        whenever `sequence_length` is set.

        Args:
            inputs: The text.
            special_tokens_in_strings: Overrides the layer's option for this call.
            return_lengths: Whether to return dense `ids` and their `lengths`, as a server needs.
            training: Whether a tokenizer with `sampling_alpha` samples. In a model, Keras sets it.

        Raises:
            TypeError: If `inputs` is not text.
        """
        if not check_flag("return_lengths", return_lengths):
            return self._tokenize(inputs, special_tokens_in_strings, training)[0]
        return self._run(
            self._tokenize_dense,
            convert_to_text(inputs),
            match_special=self._resolve_match_special(special_tokens_in_strings),
            **self._get_sampling_options(training),
        )

    __call__ = expose_signature(call)

    @disable_autograph
    def tokenize(
        self,
        text: TextInput,
        *,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> IntegerOutput:
        """Returns the ids of `text`, as calling the layer does."""
        return self(text, special_tokens_in_strings=special_tokens_in_strings, training=training)

    @disable_autograph
    def tokenize_with_offsets(
        self,
        text: TextInput,
        *,
        unit: Literal["char", "byte"] = "char",
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> tuple[IntegerOutput, IntegerOutput, IntegerOutput]:
        """Returns the ids, and each token's start and end in `text`, counted in `unit`.

        >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "thé", "vert"])
        >>> tok.tokenize_with_offsets("thé  vert")
        ([1, 2], [0, 5], [3, 9])
        """
        check_choice("unit", unit, ("char", "byte"))
        outputs = self._tokenize(text, special_tokens_in_strings, training, unit=unit)
        return self._convert_outputs(outputs, (text,))

    @disable_autograph
    def tokenize_with_word_ids(
        self,
        text: TextInput,
        *,
        is_split_into_words: bool = False,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> tuple[IntegerOutput, IntegerOutput]:
        """Returns the ids, and the index of each token's word. Padding has the word id -1.

        With `is_split_into_words`, the last axis of `text` holds the words of each sentence.

        >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "hot", "tea", "##s"])
        >>> tok.tokenize_with_word_ids([["hot", "teas"]], is_split_into_words=True)
        ([[1, 2, 3]], [[0, 1, 1]])
        """
        is_split = check_flag("is_split_into_words", is_split_into_words)
        outputs = self._tokenize(
            text, special_tokens_in_strings, training, word_ids=True, is_split_into_words=is_split
        )
        return self._convert_outputs(outputs, (text,))

    @disable_autograph
    def detokenize(
        self, ids: NumberInput, *, skip_special_tokens: bool = False, skip_invalid_ids: bool = False
    ) -> TextOutput:
        """Returns the text of each row of `ids`, as valid UTF-8 and with one axis less.

        It is a string tensor for a TensorFlow tensor, and otherwise `str`. An id that no token has
        raises `tf.errors.InvalidArgumentError`, unless `skip_invalid_ids` is set.
        """
        text = self._run(
            self._pipeline.decode,
            convert_to_integers(ids),
            skipped_ids=self._list_skipped_ids(skip_special_tokens),
            skip_invalid=check_flag("skip_invalid_ids", skip_invalid_ids),
        )
        return convert_outputs(text, (ids,))

    def decode_stream(
        self,
        *,
        prompt_ids: NumberInput | None = None,
        stop_strings: str | Iterable[str] | None = None,
        skip_special_tokens: bool = False,
    ) -> DecodeStream:
        """Returns an object that decodes ids one at a time, as a model generates them.

        Args:
            prompt_ids: The ids of one prompt, which the stream continues. Its text is neither
                returned nor searched for stop strings.
            stop_strings: The text ends before the first of these, and the stream `is_stopped`.
            skip_special_tokens: Whether to omit special tokens. One that is a stop string still
                stops the stream.

        >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "hot", "tea", "##s"])
        >>> stream = tok.decode_stream()
        >>> [stream.step(token_id) for token_id in (1, 2, 3)], stream.flush()
        (['hot', ' tea', 's'], '')
        >>> stream = tok.decode_stream(prompt_ids=[1], stop_strings=["as"])
        >>> [stream.step(token_id) for token_id in (2, 3)], stream.is_stopped
        ([' te', ''], True)
        """
        skipped_tokens = {
            i: self.id_to_token(i) for i in self._list_skipped_ids(skip_special_tokens)
        }
        stop_strings = check_strings("stop_strings", stop_strings)
        return DecodeStream(self._pipeline.decoder, skipped_tokens, prompt_ids, stop_strings)

    @disable_autograph
    def count(
        self, text: TextInput, *, special_tokens_in_strings: bool | None = None
    ) -> IntegerOutput:
        """Returns the number of tokens of each text. `sequence_length` does not limit it."""
        match_special = self._resolve_match_special(special_tokens_in_strings)
        counts = self._run(self._pipeline.count, convert_to_text(text), match_special=match_special)
        counts += count_special_tokens(self._build_template())
        return convert_outputs(counts, (text,), is_ragged=True)

    @disable_autograph
    def chunk(
        self,
        text: TextInput,
        max_tokens: int,
        overlap: int = 0,
        *,
        separators: str | Iterable[str] | None = None,
        special_tokens_in_strings: bool | None = None,
    ) -> dict[str, TextOutput | IntegerOutput]:
        """Returns the `text`, `start` and `end` of each text's chunks, with one more, ragged axis.

        A chunk is `text[start:end]`. It ends at a separator, or else between words if a word fits.

        Args:
            text: A string or nested strings.
            max_tokens: The maximum number of tokens of a chunk when it is tokenized alone.
            overlap: The maximum number of tokens that a chunk repeats from the previous one.
            separators: Literal strings, the most preferred first. A chunk ends at the first one
                that leaves it at least half full, at its last occurrence that fits.
            special_tokens_in_strings: Overrides the layer's option for this call.

        Raises:
            tf.errors.InvalidArgumentError: If one character needs more than `max_tokens`.

        >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "hot", "tea", "##s"])
        >>> tok.chunk("hot teas, hot tea", 4)
        {'text': ['hot teas,', 'hot tea'], 'start': [0, 10], 'end': [9, 17]}
        >>> tok.chunk("hot tea. hot tea", 4, separators=[". "])["text"]
        ['hot tea.', 'hot tea']
        """
        special_count = count_special_tokens(self._build_template())
        check_integer("max_tokens", max_tokens, minimum=special_count + 1, maximum=MAX_LENGTH)
        token_budget = int(max_tokens) - special_count
        chunks = self._run(
            chunk_texts,
            convert_to_text(text),
            tf.constant(token_budget),
            tf.constant(check_integer("overlap", overlap, minimum=0, maximum=token_budget - 1)),
            pipeline=self._pipeline,
            separators=check_strings("separators", separators, is_ordered=True),
            match_special=self._resolve_match_special(special_tokens_in_strings),
        )
        return convert_outputs(chunks, (text,), is_ragged=True)

    @run_on_cpu
    def show(self, text: str, *, special_tokens_in_strings: bool | None = None) -> None:
        """Draws the tokens and ids of `text`: in colour in a notebook, and otherwise as plain text.

        >>> keras_tok.WordPieceTokenizer(["[UNK]", "hot", "tea", "##s"]).show("hot teas")
        |hot|␣|tea|s|
        |1  | |2  |3|
        """
        columns = self._run(
            self._tokenize_tensor,
            convert_to_text(visualization.check_one_text(text)),
            match_special=self._resolve_match_special(special_tokens_in_strings),
            length=None,
            unit="char",
        )
        visualization.TokenView(self._spec, text, *(column.numpy() for column in columns)).show()

    def _copy_with_spec(self, spec: TokenizerSpec) -> Self:
        # A subclass's constructor may need arguments that are unknown here, so its attributes are
        # copied.
        tokenizer = type(self).__new__(type(self))
        Tokenizer.__init__(tokenizer, LoadedSpec(spec), dtype=self.dtype, **self._get_options())
        for name in vars(self).keys() - vars(tokenizer).keys():
            setattr(tokenizer, name, vars(self)[name])
        return tokenizer

    @property
    def _has_sampling(self) -> bool:
        return self.sampling_alpha is not None

    def _check_options(self) -> None:
        special_count = count_special_tokens(self._build_template())
        check_integer("sequence_length", self.sequence_length, minimum=special_count, optional=True)
        id_dtype = tf.as_dtype(self.dtype)
        if not id_dtype.is_integer or id_dtype.max < self.vocabulary_size() - 1:
            raise ValueError(
                f"Received dtype={id_dtype.name!r}. Expected an integer type that holds "
                f"{self.vocabulary_size()} ids, such as 'int32'."
            )

    def _adapt_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_model_call: bool
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if len(args) == 2 and is_model_call:  # Format 1 saved this option as a positional one.
            return args[:1], kwargs | {"special_tokens_in_strings": args[1]}
        if len(args) > 1:
            raise TypeError(
                f"A tokenizer takes one text argument, but received {len(args)}. Pass options "
                "by keyword. For a dataset with labels, use `keras_tok.TextPreprocessor` or "
                "`dataset.map(lambda text, label: (tokenizer(text), label))`."
            )
        return args, kwargs

    def _convert_outputs(self, outputs: Any, inputs: tuple[Any, ...]) -> Any:
        is_ragged = self.sequence_length is None and not isinstance(outputs, dict)
        return convert_outputs(outputs, inputs, is_ragged=is_ragged)

    def _resolve_match_special(self, override: bool | None) -> bool:
        """Returns a call's `special_tokens_in_strings`, which defaults to the layer's."""
        if override is None:
            return self.special_tokens_in_strings
        return check_flag("special_tokens_in_strings", override)

    def _list_skipped_ids(self, skip_special_tokens: bool) -> tuple[int, ...]:
        is_skipped = check_flag("skip_special_tokens", skip_special_tokens)
        return tuple(self.special_token_ids) if is_skipped else ()

    def _tokenize(
        self,
        text: TextInput,
        special_tokens_in_strings: bool | None,
        training: bool | None,
        **options: Any,
    ) -> tuple[AnyTensor, ...]:
        return self._run(
            self._tokenize_tensor,
            convert_to_text(text),
            match_special=self._resolve_match_special(special_tokens_in_strings),
            length=self.sequence_length,
            **self._get_sampling_options(training),
            **options,
        )

    def _tokenize_tensor(self, text: AnyTensor, **options: Any) -> tuple[AnyTensor, ...]:
        template = self._build_template()
        ids, *extras = self._pipeline.tokenize(text, template, self.padding_id, **options)
        return tf.cast(ids, self.dtype), *extras

    def _tokenize_dense(self, text: AnyTensor, **options: Any) -> dict[str, AnyTensor]:
        ids, lengths = self._pipeline.tokenize_dense(
            text, self._build_template(), self.padding_id, length=self.sequence_length, **options
        )
        return {"ids": tf.cast(ids, self.dtype), "lengths": lengths}

    def _build_template(self) -> list[TemplateItem]:
        require_id = self._spec.vocabulary.require_special_token_id
        start = [TemplateItem(0, require_id("start", "add_bos"))] if self.add_bos else []
        end = [TemplateItem(0, require_id("end", "add_eos"))] if self.add_eos else []
        return [*start, TemplateItem(0, text_index=0), *end]
