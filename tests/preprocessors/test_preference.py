"""`PreferencePreprocessor` on strings and messages, and the DPO example."""

import itertools
import random
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_tok
from tests import models
from tests.english import ENGLISH
from tests.harness import convert_to_python, run_eagerly
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    IS,
    PAD,
    SEP,
    TEA,
    TOKENS,
    S,
    build_dataset,
    build_tokenizer,
)

TEMPLATE = (
    "{% if tools %}{{ tools[0].name }} {% endif %}"
    "{% for m in messages %}{{ m.role }} {{ m.content }}[SEP]{% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)
USER, ASSISTANT = len(TOKENS), len(TOKENS) + 1


def build_messages(*contents):
    roles = itertools.cycle(["user", "assistant"])
    return [{"role": role, "content": text} for text, role in zip(contents, roles, strict=False)]


def split_rows(example):
    """Returns (the ids before the first trained one, the trained ids) for each row of each pair."""
    features, labels, weights = example

    def split_row(ids, mask, row_labels, row_weights):
        first_trained = np.flatnonzero(row_weights[mask])[0]
        return ids[mask][: first_trained + 1].tolist(), row_labels[row_weights > 0].tolist()

    columns = map(np.asarray, (features["token_ids"], features["padding_mask"], labels, weights))
    return [list(map(split_row, *pair)) for pair in zip(*columns, strict=True)]


@pytest.fixture(scope="module")
def layer():
    return keras_tok.PreferencePreprocessor(build_tokenizer(), 6)


@pytest.fixture(scope="module")
def chat_layer():
    tokenizer = keras_tok.WordPieceTokenizer([*TOKENS, "user", "assistant"])
    return keras_tok.PreferencePreprocessor(tokenizer, 10, chat_template=TEMPLATE)


def test_rows_share_the_prompt_and_weight_their_completions(layer):
    inputs = (["hot", "is is is hot hot tea"], [" tea", " is"], [" is tea", " hot tea tea tea"])
    features, labels, weights = convert_to_python(layer(inputs))
    assert features["token_ids"] == [
        [[CLS, HOT, TEA, SEP, PAD, PAD], [CLS, HOT, IS, TEA, SEP, PAD]],
        [[CLS, HOT, HOT, TEA, IS, SEP], [CLS, HOT, HOT, TEA, HOT, TEA]],
    ]
    assert labels[1] == [[HOT, HOT, TEA, IS, SEP, PAD], [HOT, HOT, TEA, HOT, TEA, TEA]]
    assert weights == [
        [[0, 1, 1, 0, 0, 0], [0, 1, 1, 1, 0, 0]],
        [[0, 0, 0, 1, 1, 0], [0, 0, 0, 1, 1, 1]],
    ]


def test_all_forms_of_a_triple_match(layer):
    columns = (["hot", "tea", "is"], [" tea", "s", ""], [" is", " hot", " tea"])
    rows, keys = list(zip(*columns, strict=True)), ("prompt", "chosen", "rejected")
    expected = convert_to_python(layer(columns))
    for arguments in (
        columns,
        [rows],
        [dict(zip(keys, columns, strict=True))],
        [[dict(zip(keys, row, strict=True)) for row in rows]],
    ):
        assert convert_to_python(layer(*arguments)) == expected
    with run_eagerly():
        assert convert_to_python(layer(rows[1]))[1] == expected[1][1]
        assert layer(([], [], []))[1].shape == (0, 2, 6)
        weights = layer(columns, sample_weight=[2, 0, 1])[2]
    np.testing.assert_equal(weights.numpy(), np.array(expected[2]) * [[[2]], [[0]], [[1]]])


def test_token_across_the_boundary_belongs_to_both_completions(layer):
    # "te" alone is unknown, so the prompt ends before it.
    assert split_rows(layer((["hot te"], ["as"], ["a"]))) == [
        [([CLS, HOT], [TEA, S, SEP]), ([CLS, HOT], [TEA, SEP])]
    ]
    with run_eagerly():
        example = layer((["hot"], [" tea[SEP]"], [""]), special_tokens_in_strings=True)
    assert split_rows(example) == [[([CLS, HOT], [TEA, SEP]), ([CLS, HOT], [SEP])]]


@pytest.mark.parametrize(("side", "length"), [("right", 9), ("left", 8)])
def test_truncated_rows_share_the_prompt_and_keep_their_completions(side, length):
    rng, words = random.Random(0), {HOT: " hot", TEA: " tea", IS: " is"}
    ids = [[rng.choices(list(words), k=rng.randrange(12)) for _ in range(300)] for _ in range(3)]
    texts = tuple(["".join(map(words.get, row)) for row in column] for column in ids)
    layer = keras_tok.PreferencePreprocessor(build_tokenizer(), length, truncation_side=side)
    with run_eagerly():
        pairs = split_rows(layer(texts))
    capacity = length + (side == "right")
    for pair, prompt, *completions in zip(pairs, *ids, strict=True):
        longest = max(map(len, completions)) + 1
        reserved = min(longest, (length + 1) // 2) if side == "right" else longest
        expected_prompt = [CLS, *prompt[max(1 + len(prompt) + reserved - capacity, 0) :]]
        budget = capacity - len(expected_prompt)
        for (actual_prompt, trained), completion in zip(pair, completions, strict=True):
            target = [*completion, SEP]
            assert actual_prompt == expected_prompt
            assert trained == (target[:budget] if side == "right" else target[-budget:])


def test_messages_match_as_lists_rendered_and_exported_tensors(chat_layer, tmp_path):
    prompts = [build_messages("hot"), build_messages("is", "is", "hot tea")]
    chosen, rejected = ["tea", "is"], ["hot tea", "teas is"]
    with run_eagerly():
        example = chat_layer((prompts, chosen, [build_messages("", x)[1:] for x in rejected]))
    first, second = [USER, HOT, SEP, ASSISTANT], [USER, HOT, TEA, SEP, ASSISTANT]
    assert split_rows(example) == [
        [(first, [TEA, SEP]), (first, [HOT, TEA, SEP])],
        [(second, [IS, SEP]), (second, [TEA, S, IS, SEP])],
    ]
    rendered = chat_layer.render((iter(prompts), chosen, rejected))
    (batch,) = build_dataset(rendered).ragged_batch(2)
    with run_eagerly():
        assert convert_to_python(chat_layer(batch)) == convert_to_python(example)
    tensors = {
        key: tf.ragged.constant([[m[key] for m in prompt] for prompt in prompts]).to_tensor()
        for key in ("role", "content")
    }
    inputs = (tensors, tf.constant(chosen), tf.constant(rejected))
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * x.ndim, tf.string), inputs)
    archive = keras.export.ExportArchive()
    archive.track(chat_layer)
    archive.add_endpoint("serve", lambda *triple: tf.nest.flatten(chat_layer(triple)), specs)
    archive.write_out(str(tmp_path), verbose=False)
    actual = tf.saved_model.load(tmp_path).serve(*inputs)
    assert convert_to_python(actual) == convert_to_python(tf.nest.flatten(example))


def test_render_passes_tools_to_both_rows(chat_layer):
    rendered = chat_layer.render(([build_messages("hot")], ["tea"], ["is"]), [{"name": "is"}])
    prompt = [IS, USER, HOT, SEP, ASSISTANT]
    with run_eagerly():
        assert split_rows(chat_layer(rendered)) == [[(prompt, [TEA, SEP]), (prompt, [IS, SEP])]]


def test_sampled_rows_share_the_prompt_and_keep_their_text():
    tokenizer = models.build_tiny_tokenizer("byte_pair", sampling_alpha=0.5)
    template = "{% for m in messages %}{{ m.role + ': ' + m.content }}</s>{% endfor %}"
    layer = keras_tok.PreferencePreprocessor(tokenizer, None, chat_template=template)
    texts = [("What is the value?", " the first one", "another value")] * 20
    chats = [(build_messages(prompt), *sides) for prompt, *sides in texts]
    for triples in (texts, chats):
        with run_eagerly():
            exact, *_ = split_rows(layer(triples[:1]))
            pairs = split_rows(layer(triples, training=True))
            decoded = tokenizer.detokenize([[a + b for a, b in pair] for pair in (exact, *pairs)])
        assert all(chosen[0] == rejected[0] for chosen, rejected in pairs)
        assert all(pair == decoded[0] for pair in decoded)
        assert len({str(chosen[0]) for chosen, _ in pairs}) > 3


def test_invalid_inputs_raise_errors(layer, chat_layer):
    triple = (build_messages("hot"), "tea", "is")
    with pytest.raises(ValueError, match=r"Expected a tuple `\(prompts, chosen, rejected\)`"):
        layer(("hot", "tea"))
    with pytest.raises(ValueError, match=r"keys \['chosen', 'rejected'\]"):
        layer({"chosen": "hot", "rejected": "tea"})
    with pytest.raises(tf.errors.InvalidArgumentError, match="1 rejected completions for 2"):
        layer((["hot", "is"], ["tea", "is"], ["tea"]))
    with pytest.raises(ValueError, match="no chat template"):
        layer(triple)
    with pytest.raises(ValueError, match="special_tokens_in_strings=True and messages"):
        chat_layer(triple, special_tokens_in_strings=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="first trained token"), run_eagerly():
        long_completion = build_messages("is " * 9, "tea")
        chat_layer(([triple[0]], ["tea " * 20], [long_completion]))


@pytest.mark.hub
def test_rows_follow_the_tokenization_of_trl():
    """trl splits `prompt + completion` where either side's ids first differ from the prompt's."""
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(models.HUB_IDS["smollm2"])
    layer = keras_tok.PreferencePreprocessor(models.load_pretrained("smollm2"), None)
    texts = [(a[:end], a[end:], b) for a, b in itertools.pairwise(ENGLISH[:30]) for end in (9, 20)]
    chats = [
        (build_messages(prompt), *(build_messages("", side.strip())[1:] for side in sides))
        for prompt, *sides in texts
    ]

    def encode(x, is_prompt):
        if isinstance(x, str):
            return reference(x if is_prompt else x + reference.eos_token)["input_ids"]
        ids = reference.apply_chat_template(x, add_generation_prompt=is_prompt)["input_ids"]
        return ids if is_prompt else ids[:-1]  # The newline after the stop token is not trained.

    for triples in (texts, chats):
        with run_eagerly():
            pairs = split_rows(layer(triples))
        for pair, (prompt, *sides) in zip(pairs, triples, strict=True):
            rows = [encode(prompt + side, False) for side in sides]
            columns = zip(encode(prompt, True), *rows, strict=False)
            shared = list(itertools.takewhile(lambda ids: len(set(ids)) == 1, columns))
            count = max(len(shared), 1)  # Nothing predicts the first token of a row.
            assert pair == [(row[:count], row[count:]) for row in rows]


def test_dpo_example_increases_the_margin(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/dpo.py")["main"](["--epochs", "3"])
    margins = list(map(float, capsys.readouterr().out.rpartition("margins:")[2].split()))
    assert len(margins) == 3
    assert all(first < second for first, second in itertools.pairwise([0, *margins]))
