"""Features and labels for finding an answer in a text, and the answer for a model's logits."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import keras
import tensorflow as tf

from keras_tok.arguments import check_integer, check_length
from keras_tok.layers.base import expose_signature
from keras_tok.layers.options import Option
from keras_tok.layers.tensors import (
    AnyTensor,
    convert_outputs,
    convert_to_integers,
    convert_to_tensor,
    convert_to_text,
    flatten,
)
from keras_tok.layers.tracing import disable_autograph
from keras_tok.layers.types import (
    Features,
    NumberInput,
    Padding,
    SequenceLength,
    Side,
    Tensor,
    TextInput,
    TextOutput,
)
from keras_tok.ops.core.arrays import take
from keras_tok.ops.core.control_flow import assert_condition
from keras_tok.ops.core.text import replace_invalid_utf8
from keras_tok.ops.tasks import answers
from keras_tok.preprocessors.common.base import (
    OFFSET_FEATURES,
    TEXT_FEATURES,
    Preprocessor,
)
from keras_tok.preprocessors.common.inputs import (
    Texts,
    convert_texts,
    flatten_matching,
    flatten_texts,
    parse_pairs,
    read_features,
)
from keras_tok.tokenizers.base import Tokenizer

type Spans = tuple[tf.Tensor, tf.Tensor]  # Starts and ends.


@keras.saving.register_keras_serializable("keras_tok")
class QuestionAnsweringPreprocessor(Preprocessor):
    """Converts (question, context) to overlapping windows, each a row that holds the question.

    Beside the default features, a window has offsets, `text_ids`, and in `example_ids` the index of
    its example in the batch. Given answers as character spans, it returns the labels
    `(start_positions, end_positions)` too. In a window that lacks the answer both point to the
    first token, such as `[CLS]`, and the feature `has_answer` is false.

    Args:
        tokenizer: Any keras_tok tokenizer.
        sequence_length: The row length. "auto" is 384, or the model's limit if that is lower.
            None pads to the longest row of the batch, and does not truncate.
        stride: How many tokens of the context two neighbouring windows share. "auto" is
            128, or a third of a default `sequence_length` that the model limits.
        max_question_length: If set, a longer question is truncated to this many tokens.
        padding: "max_length" pads rows to the sequence length. "longest" pads them to the longest
            row of the batch, and the sequence length only truncates.
        pad_to_multiple_of: Rounds the padded length up to a multiple, at most the sequence length.
        padding_side: "right" or "left". None follows the model's files, or else is "right".
        truncation_side: The side that loses tokens, with the same values.
        extra_features: More features: any of "offsets", "word_ids" and "text_ids".
        features: The names of the features to return. None selects the defaults.
        dtype: "int32" or "int64", for integer features and labels.
        name: The name of the layer.
        trainable: Keras's flag. The layer has no weights.

    >>> tok = keras_tok.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hot", "tea", "?"])
    >>> pre = keras_tok.QuestionAnsweringPreprocessor(tok, 6, stride=1)
    >>> features, (starts, ends) = pre(("?", "hot hot tea"), (8, 11))
    >>> features["token_ids"].numpy().tolist(), starts.numpy().tolist()
    ([[2, 6, 3, 4, 4, 3], [2, 6, 3, 4, 5, 3]], [0, 4])
    """

    stride = Option(check_integer, minimum=0)
    max_question_length = Option(check_length)

    _task_features = (*OFFSET_FEATURES, "text_ids", "example_ids", "has_answer")
    _available_features = (*TEXT_FEATURES, "example_ids", "has_answer")
    _minimum_text_count = 2
    _default_sequence_length = 384

    def __init__(
        self,
        tokenizer: Tokenizer,
        sequence_length: SequenceLength = "auto",
        *,
        stride: int | Literal["auto"] = "auto",
        max_question_length: int | None = None,
        padding: Padding = "max_length",
        pad_to_multiple_of: int | None = None,
        padding_side: Side | None = None,
        truncation_side: Side | None = None,
        extra_features: Iterable[str] = (),
        features: Iterable[str] | None = None,
        dtype: str | None = None,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(
            tokenizer,
            sequence_length,
            padding=padding,
            pad_to_multiple_of=pad_to_multiple_of,
            padding_side=padding_side,
            truncation_side=truncation_side,
            extra_features=extra_features,
            features=features,
            dtype=dtype,
            name=name,
            trainable=trainable,
        )
        if stride == "auto":
            stride = (self.sequence_length if sequence_length == "auto" else 384) // 3
        self.stride, self.max_question_length = stride, max_question_length
        self._check_options()

    def call(
        self,
        x: TextInput,
        *rest: TextInput | NumberInput,
        y: NumberInput | None = None,
        sample_weight: NumberInput | None = None,
        example_ids: NumberInput | None = None,
        special_tokens_in_strings: bool | None = None,
        training: bool | None = None,
    ) -> Features | tuple[Features, Spans] | tuple[Features, Spans, Tensor]:
        """Returns the windows' features, or a tuple with their labels and weights if `y` is passed.

        `y` is a tuple (starts, ends), or has a last axis of 2. An empty span means no answer.
        `example_ids` are distinct integers that replace 0, 1, 2 and so on.
        """
        texts, y, sample_weight = parse_pairs(x, *rest, y=y, sample_weight=sample_weight)
        spans = None if y is None else _convert_spans(y)
        weights = None if sample_weight is None else convert_to_tensor(sample_weight)
        return self._run(
            self._compute_windows,
            *(convert_texts(texts), spans, weights, _convert_example_ids(example_ids)),
            **self._get_encode_options(special_tokens_in_strings, training),
        )

    __call__ = expose_signature(call)

    @disable_autograph
    def best_answers(
        self,
        contexts: TextInput,
        features: Mapping[str, Any],
        start_logits: NumberInput,
        end_logits: NumberInput,
        *,
        max_answer_length: int = 30,
        example_ids: NumberInput | None = None,
    ) -> dict[str, TextOutput | Tensor]:
        """Returns, for each context, the `text`, `start`, `end` and `score` of its best answer.

        `features` are all the windows of these contexts, in any order, and the logits are the
        model's for them. The answer has at most `max_answer_length` tokens, and is
        `context[start:end]`. If the windows have custom `example_ids`, pass the contexts' too.
        """
        max_length = check_integer("max_answer_length", max_answer_length, minimum=1)
        tensors = read_features(features, *OFFSET_FEATURES, "text_ids", "example_ids")
        logits = convert_to_tensor(start_logits), convert_to_tensor(end_logits)
        inputs = convert_to_text(contexts), _convert_example_ids(example_ids), *tensors, logits
        return convert_outputs(
            self._run(_find_best_answers, *inputs, max_length=max_length), (contexts,)
        )

    def _compute_windows(
        self,
        texts: Texts,
        spans: Spans | None,
        weights: tf.Tensor | None,
        example_ids: tf.Tensor | None,
        **options: Any,
    ) -> Any:
        rows, _ = flatten_texts(texts)
        names, token_budget = (
            (*self.feature_names, *OFFSET_FEATURES),
            self._compute_token_budget(2),
        )
        encoding, (questions, contexts) = self._encode(rows, names, **options)
        examples, questions, parts = answers.build_windows(
            questions.truncate(self.max_question_length, self.truncation_side),
            contexts,
            token_budget,
            self.stride,
        )
        batch = self._pad_texts([questions, parts])
        features = self._build_features(batch, encoding, names)

        def repeat_per_window(values: tf.Tensor, description: str) -> tf.Tensor:
            return take(flatten_matching(values, description, rows[1], "contexts"), examples)

        features["example_ids"] = (
            examples if example_ids is None else repeat_per_window(example_ids, "example ids")
        )
        if spans is None and weights is not None:
            raise ValueError("Received `sample_weight` with y=None. Pass the answer spans as `y`.")
        if spans is None:
            return self._cast_integers(self._select_features(features))

        tokens = answers.find_answer_tokens(
            encoding, contexts, *_assert_spans_in_context(spans, rows[1])
        )
        first_tokens, last_tokens = (take(side, examples) for side in tokens)
        has_answer = (
            (first_tokens <= last_tokens)
            & parts.contains(first_tokens)
            & parts.contains(last_tokens)
        )
        labels = tuple(
            tf.where(has_answer, batch.find_position(side, text_index=1), batch.row_starts)
            for side in (first_tokens, last_tokens)
        )
        example = self._cast_integers(
            (self._select_features(features | {"has_answer": has_answer}), labels)
        )
        return example if weights is None else (*example, repeat_per_window(weights, "weights"))


def _convert_example_ids(example_ids: Any) -> AnyTensor | None:
    return None if example_ids is None else convert_to_integers(example_ids, "example ids")


def _convert_spans(spans: Any) -> Spans:
    if isinstance(spans, tuple) and len(spans) == 2:
        if all(isinstance(side, tuple) and len(side) == 2 for side in spans):
            raise ValueError(
                f"Received the answers {spans}, which may be two spans or (starts, ends). Pass a "
                "list of spans, or a tuple of two lists."
            )
        return convert_to_integers(spans[0], "answer starts"), convert_to_integers(
            spans[1], "answer ends"
        )
    spans = convert_to_integers(spans, "answer spans")
    if not spans.shape[-1:].is_compatible_with([2]) or isinstance(spans, tf.RaggedTensor):
        raise ValueError(
            f"Received answer spans of shape {spans.shape}. Expected a tuple (starts, ends), or a "
            "start and an end in the last axis."
        )
    starts, ends = tf.unstack(spans, 2, axis=-1)
    return starts, ends


def _assert_spans_in_context(spans: Spans, contexts: tf.Tensor) -> Spans:
    """Returns the spans in one axis, and asserts that each is empty or lies in its context."""
    starts, ends = (
        tf.cast(flatten_matching(side, "answer spans", contexts, "contexts"), tf.int32)
        for side in spans
    )
    lengths = tf.strings.length(replace_invalid_utf8(contexts), "UTF8_CHAR")
    is_invalid = (starts > ends) | (ends > lengths) | ((starts < 0) & (starts < ends))
    start, end, length = (
        tf.reduce_sum(tf.boolean_mask(values, is_invalid)[:1]) for values in (starts, ends, lengths)
    )
    return assert_condition(
        (starts, ends),
        ~tf.reduce_any(is_invalid),
        *("Received the answer span (", start, ", ", end, ") for a context of ", length),
        " characters. Expected a start and an end inside it, counted in characters and not in "
        "bytes, or an empty span for no answer.",
    )


def _find_best_answers(
    contexts: AnyTensor,
    context_ids: AnyTensor | None,
    start_offsets: tf.Tensor,
    end_offsets: tf.Tensor,
    text_ids: tf.Tensor,
    example_ids: tf.Tensor,
    logits: Spans,
    max_length: int,
) -> dict[str, AnyTensor]:
    if any(side.shape.rank != 2 for side in logits):
        raise ValueError(
            f"Received logits with {logits[0].shape.rank} and {logits[1].shape.rank} axes. "
            "Expected the shape (windows, sequence_length) for both; drop a last axis of size 1."
        )
    rows, unflatten = flatten(contexts)
    if context_ids is not None:
        context_ids = flatten_matching(context_ids, "example ids", contexts, "contexts")
    examples = answers.find_window_contexts(example_ids, context_ids, tf.size(rows))
    window_spans = answers.find_best_spans(
        [
            tf.reshape(
                tf.cast(flatten_matching(side, "logits", text_ids, "tokens"), tf.float32),
                tf.shape(text_ids),
            )
            for side in logits
        ],
        [tf.cast(side, tf.int32) for side in (start_offsets, end_offsets)],
        tf.equal(text_ids, 1),
        max_length,
    )
    starts, ends, scores = answers.select_best_per_example(window_spans, examples, tf.size(rows))
    text = tf.strings.substr(replace_invalid_utf8(rows), starts, ends - starts, unit="UTF8_CHAR")
    best = {"text": text, "start": starts, "end": ends, "score": scores}
    return tf.nest.map_structure(unflatten, best)
