"""Creates a tokenizer of any subclass from a finished spec."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypedDict, cast

from keras_tok.spec import TokenizerSpec

SPEC_KEYWORD = "_loaded_spec"


class LoadedSpec(NamedTuple):
    spec: TokenizerSpec
    source: object = None  # If it is a path, an error about the spec names it.


class TokenizerOptions(TypedDict, total=False):
    """The arguments that every tokenizer's constructor has."""

    sequence_length: int | None
    special_tokens: Iterable[str] | Mapping[str, int] | None
    special_tokens_in_strings: bool
    start_token: str | None
    end_token: str | None
    pad_token: str | None
    mask_token: str | None
    add_prefix_space: bool | None
    sampling_alpha: float | None
    add_bos: bool
    add_eos: bool
    dtype: str | None
    name: str | None
    trainable: bool


def accept_loaded_spec[Constructor: Callable[..., None]](
    base_constructor: Callable[..., None], *source_arguments: str
) -> Callable[[Constructor], Constructor]:
    """Decorates a constructor to take a finished spec in place of its `source_arguments`.

    Loading must call the constructor of a user's subclass, whose parameters are unknown. So the
    spec passes through its `**options`, and whichever vocabulary it supplies is not read.
    """

    def decorate(constructor: Constructor) -> Constructor:
        @functools.wraps(constructor)
        def initialize(self: object, *args: Any, **kwargs: Any) -> None:
            if loaded := kwargs.pop(SPEC_KEYWORD, None):
                options = {k: v for k, v in kwargs.items() if k not in source_arguments}
                base_constructor(self, loaded, **options)
            else:
                constructor(self, *args, **kwargs)

        return cast(Constructor, initialize)

    return decorate
