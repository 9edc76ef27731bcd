"""The options that the preprocessors share with `MaskGenerator`."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from keras_tok.arguments import check_choice
from keras_tok.tokenizers.base import Tokenizer


def check_tokenizer(name: str, value: Any, *, optional: bool = False) -> Any:
    if not isinstance(value, Tokenizer) and not (optional and value is None):
        raise TypeError(
            f"Expected a keras_tok tokenizer as `{name}`, but received {type(value).__name__}. "
            "Create one with `keras_tok.from_pretrained` or with one of the tokenizer classes."
        )
    return value


def check_feature_names(name: str, value: str | Iterable[str] | None) -> tuple[str, ...] | None:
    names = value if value is None else (value,) if isinstance(value, str) else tuple(value)
    if names == ():
        raise ValueError(f"Received {name}={value!r}. Expected at least one name, or None.")
    return names


def check_feature_dtype(dtype: Any) -> str | None:
    return dtype and check_choice("dtype", tf.as_dtype(dtype).name, ("int32", "int64"))
