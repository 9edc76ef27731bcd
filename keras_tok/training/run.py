"""The steps that the `train` methods of all tokenizers share."""

from collections.abc import Callable, Mapping
from typing import Any

from keras_tok.arguments import check_integer
from keras_tok.spec import TokenizerSpec
from keras_tok.training.corpus import TrainingData
from keras_tok.training.progress import Progress, open_progress_bar
from keras_tok.training.sizes import MAX_TOKEN_COUNT


def train_tokenizer(
    create_layer: Callable[..., Any],
    initial_spec: TokenizerSpec,
    learn_spec: Callable[[TokenizerSpec, TrainingData, int, Progress], TokenizerSpec],
    data: TrainingData,
    vocabulary_size: int,
    options: dict[str, Any],
) -> Any:
    """Returns the layer for the spec that `learn_spec` learns from `initial_spec` and `data`."""
    vocabulary_size = check_integer(
        "vocabulary_size", vocabulary_size, minimum=1, maximum=MAX_TOKEN_COUNT
    )
    if isinstance(options.get("special_tokens"), Mapping):
        raise TypeError(
            f"Received special_tokens={options['special_tokens']!r}. Expected a list without ids, "
            "since training assigns them."
        )
    if options:
        # The layer validates `options` before any text is read, and adds the user's tokens.
        initial_spec = create_layer(initial_spec, **options)._spec
    with open_progress_bar() as progress:
        spec = learn_spec(initial_spec, data, vocabulary_size, progress)
    return create_layer(spec, **options)
