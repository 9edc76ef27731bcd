"""Truncation preserves the target and the structure of examples and prompts."""

import random
import re

import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from keras_tok.ops.tasks import truncation
from tests import models
from tests.chat.templates import (
    TOOLS,
    assistant,
    build_call,
    build_message,
    convert_to_tensors,
    decode_rows,
    decode_trained,
    get_preprocessor,
    system,
    user,
)
from tests.harness import convert_to_python, run_eagerly
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    IS,
    SEP,
    TEA,
    build_dataset,
    build_tokenizer,
)

MARKER, CONTENT, SYSTEM = truncation.TokenType
LONG_TEXT = " ".join(["tea"] * 1100)


@pytest.mark.hub
def test_answer_to_a_long_question_is_trained_with_smollm2_defaults():
    tokenizer = models.load_pretrained("smollm2")
    chat, causal = keras_tok.ChatPreprocessor(tokenizer), keras_tok.CausalLMPreprocessor(tokenizer)
    rendered = chat.render([[user(LONG_TEXT), assistant("A")]])
    with run_eagerly():
        chat_example, causal_example = chat(rendered), causal([LONG_TEXT], ["A"])
    for example in (
        chat_example,
        next(iter(chat.pack(tf.data.Dataset.from_tensor_slices(rendered)).batch(1))),
        causal_example,
        next(iter(causal.pack(build_dataset([LONG_TEXT], ["A"])).batch(1))),
    ):
        assert decode_trained(example, tokenizer) == ["A<|im_end|>"]
    assert re.fullmatch(
        r"<\|im_start\|>system\nYou are .* Face<\|im_end\|>\n<\|im_start\|>user\n( tea)+"
        r"<\|im_end\|>\n<\|im_start\|>assistant\nA",
        decode_rows(chat_example[0], tokenizer)[0],
    )


def test_long_prompt_keeps_start_token_system_message_and_free_positions():
    chat, conversations = (
        get_preprocessor("headers"),
        [[system("Be brief."), user(LONG_TEXT + "?")]],
    )
    with run_eagerly():
        list_features = chat.generate_preprocess(conversations, 100)
    tensor_features = chat.generate_preprocess(convert_to_tensors(conversations), 100)
    for features in (list_features, tensor_features):
        assert np.sum(features["padding_mask"]) == 75
        assert re.fullmatch(
            r"<s><\|turn\|>system\n\nBe brief.<\|end\|><\|turn\|>user\n\n[tea ]+\?<\|end\|>"
            r"<\|turn\|>assistant\n\n",
            decode_rows(features)[0],
        )


@pytest.mark.parametrize("has_system", [False, True])
@pytest.mark.parametrize(
    "name",
    ["headers", "role tokens", "merged system", "no end token", "moving tools", "accumulated"],
)
def test_dropping_old_exchanges_matches_the_shorter_conversation(name, has_system):
    system_messages = [system("Be brief.")] * has_system
    recent = [user("Two?"), assistant("Two."), user("Three?")]
    old = [user(LONG_TEXT), assistant("One."), user("Hm?"), assistant(LONG_TEXT)]
    tools = [{"name": "brew"}] if name in ("no end token", "moving tools") else None
    rendered = get_preprocessor(name).render(
        [[*system_messages, *old, *recent], [*system_messages, *recent]],
        tools,
        add_generation_prompt=True,
    )
    truncated, expected = decode_rows(
        get_preprocessor("headers").generate_preprocess(rendered, 200)
    )
    assert truncated == expected


@run_eagerly()
def test_longest_content_is_truncated_first_and_system_message_last():
    call = assistant("", tool_calls=[build_call("brew", {"cups": LONG_TEXT})])
    messages = [system("Be brief."), user("Tea?"), call, build_message("tool", LONG_TEXT + "!")]
    rendered = get_preprocessor("reasoning").render([messages], TOOLS, add_generation_prompt=True)
    preprocess = get_preprocessor("headers").generate_preprocess
    (text,) = decode_rows(preprocess(rendered, 1000))
    assert "".join(convert_to_python(rendered["text"])[0]).startswith(text.partition("<call>")[0])
    assert "Tea?" in text and "tea!<|end|>" in text and "</call>" in text
    (text,) = decode_rows(preprocess(rendered, 100))
    assert text.startswith("<|system|>You") and "Tea?" not in text


def test_truncated_reply_gains_no_end_token_unless_the_left_side_is_truncated():
    messages = [user("Tea?"), assistant(LONG_TEXT)]
    with run_eagerly():
        assert "<|end|>" not in decode_trained(get_preprocessor("headers", 60)([messages]))[0]
    example = get_preprocessor("headers", 60, truncation_side="left")(
        [[*messages, user(LONG_TEXT)]]
    )
    assert decode_rows(example[0])[0].startswith("<s><|turn|>user\n\n<|end|><|turn|>assistant\n\n")
    assert decode_trained(example)[0].endswith("tea<|end|>")


@run_eagerly()
def test_completion_keeps_all_of_its_tokens_or_half_of_the_row():
    prompt = "hot " * 20 + "tea"
    example = keras_tok.CausalLMPreprocessor(build_tokenizer(), 6)([prompt] * 2, ["is", "is " * 20])
    features, labels, weights = convert_to_python(example)
    assert features["token_ids"] == [[CLS, HOT, HOT, HOT, TEA, IS], [CLS, HOT, HOT, TEA, IS, IS]]
    assert [row[-2:] for row in labels] == [[IS, SEP], [IS, IS]]
    assert weights == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]]


def test_error_reports_the_minimum_length():
    messages = [user(LONG_TEXT), assistant("A")]
    with pytest.raises(tf.errors.InvalidArgumentError, match="Received sequence_length=4") as error:
        get_preprocessor("headers", 4)(messages)
    minimum = int(re.search(r"minimum sequence_length .* (\d+)", error.value.message)[1])
    with run_eagerly():
        example = get_preprocessor("headers", minimum)([messages])
    assert decode_trained(example) == ["A<|end|>"]
    assert decode_rows(example[0]) == ["<s><|turn|>user\n\n<|end|><|turn|>assistant\n\nA"]


def draw_example(rng):
    """Returns (token type, exchange, weight) for each token of a conversation."""

    def draw_turn(token_type, exchange, weight=0.0):
        content = [(token_type, exchange, weight)] * rng.choice([0, 1, 3, 9, 30])
        return [(MARKER, exchange, 0.0), *content, (MARKER, exchange, weight)]

    tokens = [(MARKER, 0, 0.0), *draw_turn(SYSTEM, 0) * rng.randint(0, 1)]
    exchange_count = rng.randint(1, 3)
    for exchange in range(1, exchange_count + 1):
        weight = float(exchange == exchange_count or rng.random() < 0.4)
        tokens += draw_turn(CONTENT, exchange) + draw_turn(CONTENT, exchange, weight)
    return tokens


def build_examples(rows):
    """Builds `Examples` in which each token's id is its index in its row."""
    token_types, exchanges, weights = zip(*(token for row in rows for token in row), strict=True)
    ids = [index for row in rows for index in range(len(row))]
    row_splits = np.cumsum([0, *map(len, rows)]).tolist()
    columns = (ids, row_splits, weights, list(map(int, token_types)), exchanges)
    return truncation.Examples(*map(tf.constant, columns))


def assert_removal_order(row, kept_indices, exchange):
    """Asserts the order of removal: whole old exchanges, then contents, then the system message."""
    removed = [token for index, token in enumerate(row) if index not in kept_indices]
    assert not any(t == MARKER and e in (0, exchange) for t, e, _ in removed)
    last_removed = max([e for _, e, _ in removed], default=0)
    assert not any(0 < row[i][1] < min(last_removed + 1, exchange) for i in kept_indices)
    if any(token_type == SYSTEM for token_type, _, _ in removed):
        assert not any(
            row[i][1] > 0 and row[i][0] == CONTENT and not row[i][2] for i in kept_indices
        )


@pytest.mark.parametrize("side", ["right", "left", "prompt"])
def test_every_length_from_the_minimum_keeps_target_and_markers(side):
    rng = random.Random(side)
    rows = [draw_example(rng) for _ in range(40)]
    if side == "prompt":
        rows = [[(token_type, exchange, 0.0) for token_type, exchange, _ in row] for row in rows]

    full_examples = build_examples(rows)

    def truncate(length):
        if side == "prompt":
            examples = truncation.truncate_prompts(full_examples, length)
        else:
            examples = truncation.truncate_examples(full_examples, False, length, side)
        return tf.RaggedTensor.from_row_splits(examples.ids, examples.row_splits).to_list()

    with pytest.raises(tf.errors.InvalidArgumentError) as error:
        truncate(1)
    minimum = int(re.search(r"is (\d+)\.", error.value.message)[1])
    with pytest.raises(tf.errors.InvalidArgumentError):
        truncate(minimum - 1)
    for length in [*range(minimum, 40), 64, 100, 300]:
        for row, kept_indices in zip(rows, truncate(length), strict=True):
            if len(row) < length:
                assert kept_indices == list(range(len(row)))
            elif side == "prompt":
                assert length - len(kept_indices) >= length / 4
                assert_removal_order(row, kept_indices, row[-1][1])
            else:
                exchange = (min if side == "right" else max)(e for _, e, w in row if w)
                target = [i for i, (_, e, w) in enumerate(row) if w and e == exchange]
                labels = kept_indices[1 : length + 1]
                assert len(set(target) & set(labels)) >= min(len(target), length / 2)
                end = target[-1] + 1
                assert_removal_order(row[:end], [i for i in kept_indices if i < end], exchange)
