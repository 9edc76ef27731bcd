"""Tokens, their ids, and the added tokens that are matched before any other stage."""

import dataclasses
import functools
import reprlib
from collections.abc import Collection, Iterable, Mapping

import numpy as np

MAX_UNUSED_IDS = 2**20
DEFAULT_TOKENS_BY_TYPE = {
    "start": ("[CLS]", "<s>", "<bos>", "<cls>", "[BOS]", "<|begin_of_text|>", "<|endoftext|>"),
    "end": ("[SEP]", "</s>", "<eos>", "<sep>", "[EOS]", "<|end_of_text|>", "<|endoftext|>"),
    "pad": ("[PAD]", "<pad>", "<|pad|>", "<|padding|>"),
    "mask": ("[MASK]", "<mask>", "<|mask|>"),
    "unknown": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<cls>"),
    "sep": ("[SEP]", "<sep>"),
}
DEFAULT_SPECIAL_TOKENS = tuple(
    dict.fromkeys(token for tokens in DEFAULT_TOKENS_BY_TYPE.values() for token in tokens)
)


@dataclasses.dataclass(frozen=True)
class AddedToken:
    """A token that is matched as a unit, before pre-tokenization."""

    content: str
    special: bool = True
    lstrip: bool = False  # Consumes the whitespace on its left.
    rstrip: bool = False  # Consumes the whitespace on its right.
    single_word: bool = False  # Does not match inside a word.
    normalized: bool = False  # Is matched after normalization.
    # A pretrained token splits the text into parts, each of which gets a prefix space if the model
    # is configured to add one. A user-added token does not affect the surrounding spaces.
    pretrained: bool = False
    # A user-defined SentencePiece piece is matched last, after the whitespace and prefix steps.
    is_piece: bool = False
    leading: bool = False  # Matches only at the start of a text.
    vocabulary_entry: str | None = None  # Its vocabulary entry, if different from `content`.
    # It is not one of the model's tokens, although `extend_vocabulary` has put some after it.
    precedes_extension: bool = False

    @property
    def entry(self) -> str:
        return self.vocabulary_entry or self.content


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """All tokens, indexed by id. An unused id holds the empty string."""

    tokens: tuple[str, ...]
    added: tuple[AddedToken, ...] = ()
    special_tokens_map: Mapping[str, str | None] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_ids(cls, ids: Mapping[str, int]) -> "Vocabulary":
        return cls(()).with_ids(ids)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """The id of each token. A duplicate token maps to its last id."""
        ids = dict(zip(self.tokens, range(len(self.tokens)), strict=True))
        ids.pop("", None)
        return ids

    @functools.cached_property
    def special_ids(self) -> dict[str, int]:
        """The id of each special token, in ascending id order."""
        special = [token.entry for token in self.added if token.special]
        return {token: self.ids[token] for token in sorted(special, key=self.ids.__getitem__)}

    @functools.cached_property
    def added_by_content(self) -> dict[str, AddedToken]:
        return {token.content: token for token in self.added}

    def get_special_token(self, token_type: str) -> str | None:
        """Returns the token for `token_type`, a key of `DEFAULT_TOKENS_BY_TYPE`, or None."""
        defaults = (
            token for token in DEFAULT_TOKENS_BY_TYPE[token_type] if token in self.special_ids
        )
        return self.special_tokens_map.get(token_type, next(defaults, None))

    def get_special_token_id(self, token_type: str) -> int | None:
        token = self.get_special_token(token_type)
        return None if token is None else self.ids[token]

    def require_special_token_id(self, token_type: str, required_by: str) -> int:
        """Returns the id of a special token type, or raises an error that says how to add one."""
        token_id = self.get_special_token_id(token_type)
        if token_id is None:
            raise ValueError(
                f"{required_by} needs a {token_type} token, but the tokenizer has none. Pass "
                f"`{token_type}_token=...` when you create the tokenizer, or add a default one: "
                f"`tokenizer.with_added_tokens([{DEFAULT_TOKENS_BY_TYPE[token_type][0]!r}])`."
            )
        return token_id

    def with_ids(self, ids: Mapping[str, int]) -> "Vocabulary":
        """Assigns explicit ids. Each must be unused, or already belong to the same token."""
        tokens = list(self.tokens)
        limit = len(tokens) + len(ids) + MAX_UNUSED_IDS
        for token, token_id in ids.items():
            is_integer = type(token_id) is int or isinstance(token_id, np.integer)
            if not (is_integer and 0 <= token_id < limit):
                raise ValueError(
                    f"The token {token!r} has the id {reprlib.repr(token_id)}, but an id must be "
                    f"an integer from 0 to {limit - 1}."
                )
        tokens += [""] * (max(ids.values(), default=-1) + 1 - len(tokens))
        for token, token_id in ids.items():
            if tokens[token_id] not in ("", token):
                raise ValueError(f"{token!r} and {tokens[token_id]!r} both have the id {token_id}.")
            if self.ids.get(token, token_id) != token_id:
                raise ValueError(f"{token!r} has both the id {self.ids[token]} and {token_id}.")
            tokens[token_id] = token
        return dataclasses.replace(self, tokens=tuple(tokens))

    def with_added(self, added: Iterable[AddedToken]) -> "Vocabulary":
        """Adds tokens. A new token gets the next id, and an existing one keeps its options."""
        by_content = dict(self.added_by_content)
        for token in added:
            existing = by_content.setdefault(token.content, token)
            if token.special and not existing.special:
                by_content[token.content] = dataclasses.replace(existing, special=True)
        new_tokens = tuple(
            token.entry for token in by_content.values() if token.entry not in self.ids
        )
        return Vocabulary(
            self.tokens + new_tokens, tuple(by_content.values()), self.special_tokens_map
        )

    def with_special_tokens_map(self, tokens_by_type: Mapping[str, str | None]) -> "Vocabulary":
        return dataclasses.replace(
            self, special_tokens_map={**self.special_tokens_map, **tokens_by_type}
        )

    def with_default_special_tokens(self, candidates: Collection[str]) -> "Vocabulary":
        """Marks as special the `candidates` that are in `DEFAULT_SPECIAL_TOKENS`."""
        matches = [token for token in DEFAULT_SPECIAL_TOKENS if token in candidates]
        return self.with_added(
            AddedToken(token, lstrip=token in DEFAULT_TOKENS_BY_TYPE["mask"], pretrained=True)
            for token in matches
        )
