"""The part of a tokenizer that looks up, extends, saves and loads its vocabulary."""

import operator
import reprlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from keras_tok.arguments import check_flag, check_integer
from keras_tok.formats import format_1, saved_spec
from keras_tok.formats.files import PathLike
from keras_tok.formats.huggingface.write_directory import write_directory
from keras_tok.layers.base import TextLayer
from keras_tok.layers.tracing import run_on_cpu
from keras_tok.spec import TokenizerSpec
from keras_tok.tokenizers import attribute_errors
from keras_tok.tokenizers.construction import SPEC_KEYWORD, LoadedSpec
from keras_tok.tokenizers.user_tokens import add_user_tokens
from keras_tok.training.corpus import TrainingData
from keras_tok.training.extension import extend_spec
from keras_tok.training.sizes import MAX_TOKEN_COUNT


class VocabularyLayer(TextLayer):
    _spec: TokenizerSpec

    def vocabulary_size(self) -> int:
        """Returns one more than the highest id, added tokens included."""
        return len(self._spec.vocabulary.tokens)

    def get_vocabulary(self) -> list[str]:
        """Returns the tokens by id. An id that no token has holds the empty string."""
        return list(self._spec.vocabulary.tokens)

    def token_to_id(self, token: str) -> int:
        """Returns the id of a token. Raises `ValueError` if there is no such token."""
        if added := self._spec.vocabulary.added_by_content.get(token):
            token = added.entry
        if token not in self._spec.vocabulary.ids:
            raise ValueError(
                f"The token {reprlib.repr(token)} is not in the vocabulary. Write it as "
                "`get_vocabulary` does, or add it with `with_added_tokens`."
            )
        return self._spec.vocabulary.ids[token]

    def id_to_token(self, token_id: int) -> str:
        """Returns the token with this id. Raises `ValueError` outside the vocabulary."""
        if not 0 <= operator.index(token_id) < self.vocabulary_size():
            raise ValueError(
                f"Received the id {token_id}, but the vocabulary has size {self.vocabulary_size()}."
            )
        return self._spec.vocabulary.tokens[token_id]

    @property
    def special_tokens(self) -> list[str]:
        """The special tokens, in the order of their ids."""
        return list(self._spec.vocabulary.special_ids)

    @property
    def special_token_ids(self) -> list[int]:
        """The ids of the special tokens, in ascending order."""
        return list(self._spec.vocabulary.special_ids.values())

    @property
    def start_token(self) -> str | None:
        """The start token, or None."""
        return self._spec.vocabulary.get_special_token("start")

    @property
    def end_token(self) -> str | None:
        """The end token, or None."""
        return self._spec.vocabulary.get_special_token("end")

    @property
    def start_token_id(self) -> int | None:
        """The id of the start token, or None."""
        return self._spec.vocabulary.get_special_token_id("start")

    @property
    def end_token_id(self) -> int | None:
        """The id of the end token, or None."""
        return self._spec.vocabulary.get_special_token_id("end")

    @property
    def pad_token_id(self) -> int | None:
        """The id of the pad token, or None."""
        return self._spec.vocabulary.get_special_token_id("pad")

    @property
    def mask_token_id(self) -> int | None:
        """The id of the mask token, or None."""
        return self._spec.vocabulary.get_special_token_id("mask")

    @property
    def cls_token_id(self) -> int | None:
        """The id of the cls token, or None."""
        return self._spec.vocabulary.get_special_token_id("cls")

    @property
    def sep_token_id(self) -> int | None:
        """The id of the sep token, or None."""
        return self._spec.vocabulary.get_special_token_id("sep")

    @property
    def chat_template(self) -> str | None:
        """The model's Jinja template for conversations, if its files have one."""
        return self._spec.settings.chat_templates.get("default")

    @property
    def padding_id(self) -> int:
        """The id that pads rows: that of the pad token, or else the end token, or else 0."""
        return next(i for i in (self.pad_token_id, self.end_token_id, 0) if i is not None)

    def __repr__(self) -> str:
        special = self.special_tokens
        listed = ", ".join(map(repr, special[:6]))
        if len(special) > 6:
            listed += f", and {len(special) - 6} more"
        size = self.vocabulary_size()
        return f"<{type(self).__name__}: {size:,} tokens, special: {listed or 'none'}>"

    def with_added_tokens(
        self, tokens: Iterable[str], *, special: bool | None = None, single_word: bool = False
    ) -> Self:
        """Returns a new tokenizer with more tokens. No space is inserted around them.

        Args:
            tokens: The tokens to add.
            special: Whether they are special tokens, which text does not produce by default.
                Ordinary ones are always matched. None means special for a token in `<>` or `[]`,
                and raises `ValueError` for any other.
            single_word: Whether they match only where no letter or digit is adjacent.

        >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "tea"]).with_added_tokens(["<x>"])
        >>> tok.tokenize("tea<x>", special_tokens_in_strings=True)
        [1, 2]
        """
        spec = add_user_tokens(
            self._spec,
            tokens,
            special=check_flag("special", special, optional=True),
            single_word=check_flag("single_word", single_word),
        )
        return self._copy_with_spec(spec)

    @run_on_cpu
    def extend_vocabulary(self, data: TrainingData, token_count: int) -> Self:
        """Returns a new tokenizer with more ordinary tokens, learned from `data`.

        Training continues from this vocabulary, and the new ids follow all existing ones. Digits
        and common punctuation are not merged, so text in other languages keeps its ids. Use
        `keras_tok.extend_embeddings` to add the matching rows to a model.

        Args:
            data: A `tf.data.Dataset` or any iterable of strings, or one or more `Path`s.
            token_count: The number of tokens to add. If `data` gives fewer, there is a warning.

        Raises:
            ValueError: If `data` has no text, or for Marian's or M2M100's tokenizer.

        >>> tok = keras_tok.WordPieceTokenizer(["[UNK]", "t", "##e", "##a"])
        >>> extended = tok.extend_vocabulary(["te", "tea", "tea"], 2)
        >>> tok("tea"), extended("tea"), extended.get_vocabulary()[4:]
        ([1, 2, 3], [5], ['te', 'tea'])
        """
        token_count = check_integer("token_count", token_count, minimum=1, maximum=MAX_TOKEN_COUNT)
        return self._copy_with_spec(extend_spec(self._spec, data, token_count))

    @run_on_cpu
    def save_pretrained(self, directory: PathLike) -> None:
        """Writes a directory from which `from_pretrained` and transformers get the same ids.

        Options of the layer, such as `sequence_length`, are not part of it. If saving is
        interrupted, the directory holds the old tokenizer or the new one.

        Raises:
            ValueError: If a tokenizer.json cannot express the tokenizer.
        """
        write_directory(self._spec, directory)

    def get_config(self) -> dict[str, Any]:
        """Returns a config with the whole vocabulary, which is enough to recreate the layer."""
        return super().get_config() | {saved_spec.SPEC_KEY: saved_spec.serialize_spec(self._spec)}

    @classmethod
    def _create_from_config(cls, arguments: dict[str, Any], version: int) -> Self:
        if "handle" in arguments:
            return format_1.find_tokenizer(arguments["handle"])
        options = dict(arguments)
        spec = saved_spec.deserialize_spec(options.pop(saved_spec.SPEC_KEY), version)
        tokenizer = cls._from_spec(spec, **options)
        if version == 1:
            format_1.register_tokenizer(tokenizer, arguments | {"format_version": version})
        return tokenizer

    @classmethod
    def _from_spec(cls, spec: TokenizerSpec, source: object = None, /, **options: Any) -> Self:
        """Calls the constructor of `cls`, which `accept_loaded_spec` lets take `spec`."""
        arguments = cls._build_source_arguments(spec) | options
        arguments[SPEC_KEYWORD] = LoadedSpec(spec, source)
        return cls(**arguments)

    @classmethod
    def _build_source_arguments(cls, spec: TokenizerSpec) -> dict[str, Any]:
        """Returns values for the required arguments that `spec` replaces."""
        raise NotImplementedError

    def _copy_with_spec(self, spec: TokenizerSpec) -> Self:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        attribute_errors.check_assignable(self, name)
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # A type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            raise attribute_errors.build_missing_attribute_error(self, name)
