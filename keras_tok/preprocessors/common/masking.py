"""The options of both masking layers, and the step from features to a masked example."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_tok.arguments import check_flag, check_length, check_rate
from keras_tok.layers.base import TextLayer
from keras_tok.layers.options import Option
from keras_tok.layers.types import Example, Features
from keras_tok.ops.core.arrays import take
from keras_tok.ops.tasks.masking import Masker
from keras_tok.ops.token_texts import find_continuation_tokens
from keras_tok.preprocessors.common.base import TEXT_FEATURES
from keras_tok.preprocessors.common.inputs import scale_weights, unpack_element
from keras_tok.preprocessors.common.seeds import SeedGenerator, check_seed
from keras_tok.spec import DEFAULT_TOKENS_BY_TYPE, TokenizerSpec
from keras_tok.tokenizers.base import Tokenizer

MASKED_FEATURES = (*TEXT_FEATURES, "mask_positions")
# Masking reads these features if they are present.
OPTIONAL_INPUT_FEATURES = ("padding_mask", "segment_ids", "word_ids")


class MaskingMixin(TextLayer):
    """A base of `MaskedLMPreprocessor` and `MaskGenerator`, which document the options."""

    tokenizer: Tokenizer
    mask_selection_rate = Option(check_rate)
    mask_selection_length = Option(check_length)
    mask_token_rate = Option(check_rate)
    random_token_rate = Option(check_rate)
    whole_word = Option(check_flag)
    seed = Option(check_seed, read_only=True)

    def _set_masking_options(
        self,
        *,
        mask_selection_rate: float,
        mask_selection_length: int | None,
        mask_token_rate: float,
        random_token_rate: float,
        whole_word: bool,
        seed: int | None,
    ) -> None:
        self.mask_selection_rate = mask_selection_rate
        self.mask_selection_length = mask_selection_length
        self.mask_token_rate, self.random_token_rate = mask_token_rate, random_token_rate
        self.whole_word, self.seed = whole_word, seed
        self._seeds = SeedGenerator(self.seed)

    def _adapt_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_model_call: bool
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return unpack_element(args, kwargs)

    def _check_options(self) -> None:
        super()._check_options()
        total_rate = round(self.mask_token_rate + self.random_token_rate, 9)
        check_rate("mask_token_rate + random_token_rate", total_rate)
        self._get_mask_id()

    def _get_mask_id(self) -> int:
        return self.tokenizer._spec.vocabulary.require_special_token_id("mask", type(self).__name__)

    def _mask_features(
        self, features: Features, sample_weight: Any, seed: tf.Tensor | None
    ) -> Example:
        """Masks features of rank 2."""
        masker = Masker(
            self._get_mask_id(),
            _find_ordinary_tokens(self.tokenizer._spec),
            self.mask_selection_rate,
            self.mask_selection_length,
            self.mask_token_rate,
            self.random_token_rate,
        )
        ids = tf.cast(features["token_ids"], tf.int32)
        masked = masker(
            ids,
            tf.cast(features["padding_mask"], tf.bool),
            self._find_word_continuations(ids, features) if self.whole_word else None,
            self._seeds.generate_seed(ids) if seed is None else seed,
        )
        updates = {"token_ids": masked.token_ids, "mask_positions": masked.positions}
        return features | updates, masked.original_ids, scale_weights(masked.weights, sample_weight)

    def _find_word_continuations(self, ids: tf.Tensor, features: Features) -> tf.Tensor:
        if "word_ids" in features:
            continues = _equals_previous(features["word_ids"])
        else:
            continues = take(find_continuation_tokens(self.tokenizer._spec), ids)
        if "segment_ids" in features:  # Some templates have no token between the texts of a pair.
            continues &= _equals_previous(features["segment_ids"])
        return continues


def _equals_previous(rows: tf.Tensor) -> tf.Tensor:
    """Compares each value with its left neighbour: [[0, 0, 1]] -> [[F, T, F]]"""
    return tf.equal(rows, tf.concat([rows[:, :1] + 1, rows[:, :-1]], 1))


def _find_ordinary_tokens(spec: TokenizerSpec) -> np.ndarray:
    """Returns a mask of the ids that have a token which is neither special nor in a template."""
    vocabulary, template = spec.vocabulary, spec.template
    reserved_ids = [
        *vocabulary.special_ids.values(),
        *map(vocabulary.get_special_token_id, DEFAULT_TOKENS_BY_TYPE),
        *(item.token_id for item in template.single + template.pair),
        spec.model.unknown_id,
    ]
    is_ordinary = np.array([token != "" for token in vocabulary.tokens])
    is_ordinary[[token_id for token_id in reserved_ids if token_id is not None]] = False
    return is_ordinary
