import keras
import pytest
import tensorflow as tf

from keras_tok import CausalLMPreprocessor, WordPieceTokenizer
from tests.harness import convert_to_python, run_eagerly
from tests.models import ENGLISH, load_pretrained, load_reference
from tests.preprocessors.small_vocabulary import (
    CLS,
    HOT,
    IS,
    PAD,
    SEP,
    TEA,
    TOKENS,
    assert_example_modes_match,
    build_dataset,
    build_embedding_encoder,
    build_tokenizer,
    fit_and_get_losses,
    get_shapes,
)

GPT2_END_ID = 50256


def test_features_match_in_all_execution_modes(tmp_path):
    texts = ["tea", "", "hot tea is", "hot tea is hot"]
    features, labels, weights = assert_example_modes_match(
        CausalLMPreprocessor(build_tokenizer(), 4), texts, tmp_path
    )
    full_row = [CLS, HOT, TEA, IS]
    assert features["token_ids"] == [[CLS, TEA, SEP, PAD], [CLS, SEP, PAD, PAD], full_row, full_row]
    assert features["padding_mask"] == [[1, 1, 1, 0], [1, 1, 0, 0], [1] * 4, [1] * 4]
    # The last label of a truncated text is its next token, not the end token.
    assert labels[2:] == [[HOT, TEA, IS, SEP], [HOT, TEA, IS, HOT]]
    assert labels[:2] == [[TEA, SEP, PAD, PAD], [SEP, PAD, PAD, PAD]]
    assert weights == [[1, 1, 0, 0], [1, 0, 0, 0], [1] * 4, [1] * 4]


@pytest.mark.hub
@run_eagerly()
def test_gpt2_end_token_is_trained_although_it_is_also_the_padding():
    texts = ["Tea is hot", " ".join(ENGLISH[:20])]
    short_ids, long_ids = (encoding.ids for encoding in load_reference("gpt2").encode_batch(texts))
    features, labels, weights = convert_to_python(
        CausalLMPreprocessor(load_pretrained("gpt2"), 6)(texts)
    )
    assert features["token_ids"] == [short_ids + [GPT2_END_ID] * 3, long_ids[:6]]
    assert labels == [short_ids[1:] + [GPT2_END_ID] * 4, long_ids[1:7]]
    assert weights == [[1, 1, 1, 0, 0, 0], [1] * 6]


def test_left_padding_without_special_tokens_supports_nested_inputs():
    options = {"add_start_token": False, "add_end_token": False, "padding_side": "left"}
    preprocessor = CausalLMPreprocessor.from_config(
        CausalLMPreprocessor(build_tokenizer(), None, **options).get_config()
    )
    features, labels, weights = convert_to_python(preprocessor([["hot tea is", "tea is"], [""]]))
    assert features["token_ids"] == [[[HOT, TEA, IS], [PAD, TEA, IS]], [[PAD] * 3]]
    assert labels == [[[TEA, IS, PAD], [PAD, IS, PAD]], [[PAD] * 3]]
    assert weights == [[[1, 1, 0], [0, 1, 0]], [[0] * 3]]
    assert (
        convert_to_python(preprocessor("")[1:])
        == convert_to_python(preprocessor([])[1:])
        == [[], []]
    )


@run_eagerly()
def test_truncated_prompt_keeps_start_token_and_last_tokens():
    preprocessor = CausalLMPreprocessor(build_tokenizer(), 8)
    prompts = preprocessor.generate_preprocess(["tea", "hot " * 99 + "tea is"], sequence_length=4)
    assert convert_to_python(prompts["token_ids"]) == [[CLS, TEA, PAD, PAD], [CLS, TEA, IS, PAD]]
    assert convert_to_python(prompts["padding_mask"]) == [[1, 1, 0, 0], [1, 1, 1, 0]]
    preprocessor.padding_side = "left"
    assert convert_to_python(preprocessor.generate_preprocess("tea", 3)["token_ids"]) == [
        PAD,
        CLS,
        TEA,
    ]
    assert list(preprocessor.generate_preprocess("tea")["token_ids"].shape) == [8]


@pytest.mark.hub
def test_generate_postprocess_restores_the_prompts():
    preprocessor, texts = (
        CausalLMPreprocessor(load_pretrained("gpt2"), 12),
        ["Tea,  hot\n", "", "Café 😀"],
    )
    with run_eagerly():
        prompts = preprocessor.generate_preprocess(texts)
        assert preprocessor.generate_postprocess(prompts) == texts
    assert GPT2_END_ID not in prompts["token_ids"].numpy()  # Generation would stop at it.
    round_trip = (
        build_dataset(texts)
        .map(preprocessor.generate_preprocess)
        .map(preprocessor.generate_postprocess)
    )
    assert convert_to_python(list(round_trip)) == texts


def test_generate_postprocess_skips_masked_positions():
    generated = {"token_ids": [[HOT, TEA, IS]], "padding_mask": [[True, True, False]]}
    assert CausalLMPreprocessor(build_tokenizer()).generate_postprocess(generated) == ["hot tea"]


def test_only_completion_and_end_token_have_weight():
    preprocessor = CausalLMPreprocessor(build_tokenizer(), 5)
    pairs = ["hot tea", "", "tea"], ["is", "tea", ""]
    features, labels, weights = convert_to_python(preprocessor(pairs))
    assert convert_to_python(preprocessor(*pairs)) == [features, labels, weights]
    assert features["token_ids"][0] == [CLS, HOT, TEA, IS, SEP]
    assert labels[0][2:4] == [IS, SEP]
    assert weights == [[0, 0, 1, 1, 0], [1, 1, 0, 0, 0], [0, 1, 0, 0, 0]]


@pytest.mark.hub
@run_eagerly()
def test_completion_has_no_prefix_space():
    preprocessor = CausalLMPreprocessor(load_pretrained("t5"), None)
    features, labels, weights = preprocessor(["Tea", "Tea"], ["s are hot", " is hot"])
    assert preprocessor.generate_postprocess(features) == ["Teas are hot", "Tea is hot"]
    assert convert_to_python(labels[1][weights[1] > 0]) == [19, 1312, 1]


def test_packed_completions_are_not_split_and_keep_their_weights():
    rows = CausalLMPreprocessor(build_tokenizer(), 8).pack(
        build_dataset(["hot tea", "hot tea", "is"], ["is", "is", ""])
    )
    features, _, weights = convert_to_python(next(iter(rows.batch(9))))
    example_ids = [CLS, HOT, TEA, IS, SEP]
    assert features["token_ids"] == [[*example_ids, CLS, IS, SEP], [*example_ids, PAD, PAD, PAD]]
    assert features["segment_ids"][0] == [0] * 5 + [1] * 3
    assert weights == [[0, 0, 1, 1, 0, 0, 1, 0], [0, 0, 1, 1, 0, 0, 0, 0]]


def test_packed_rows_have_segment_ids_and_position_ids():
    rows = CausalLMPreprocessor(build_tokenizer(), 5).pack(build_dataset(["tea", "hot tea is"]))
    assert tf.nest.flatten(get_shapes(rows.element_spec)) == [5] * 6
    features, labels, weights = convert_to_python(next(iter(rows.batch(9))))
    assert features == {
        "token_ids": [[CLS, TEA, SEP, CLS, HOT], [TEA, IS, SEP, PAD, PAD]],
        "segment_ids": [[0, 0, 0, 1, 1], [0] * 5],
        "position_ids": [[0, 1, 2, 0, 1], [0, 1, 2, 0, 0]],
        "padding_mask": [[1] * 5, [1, 1, 1, 0, 0]],
    }
    assert labels == [[TEA, SEP, PAD, HOT, TEA], [IS, SEP, PAD, PAD, PAD]]
    assert weights == [[1, 1, 0, 1, 1], [1, 1, 0, 0, 0]]


@pytest.mark.hub
@pytest.mark.parametrize(("batch_size", "end_ids"), [(None, [GPT2_END_ID]), (3, [])])
def test_packing_loses_no_token(batch_size, end_ids):
    texts = ["", "", "", *ENGLISH[:150], "", " ".join(ENGLISH[:30])]
    documents = [encoding.ids + end_ids for encoding in load_reference("gpt2").encode_batch(texts)]
    dataset = build_dataset(texts).batch(batch_size) if batch_size else build_dataset(texts)
    rows = CausalLMPreprocessor(load_pretrained("gpt2"), 64, add_end_token=bool(end_ids)).pack(
        dataset
    )
    features, labels, weights = next(iter(rows.batch(9999)))
    ids, mask = features["token_ids"], features["padding_mask"]
    assert tf.reduce_all(mask[:-1])
    assert convert_to_python(ids[mask]) == [token for document in documents for token in document]
    assert convert_to_python(labels[weights > 0]) == [
        token for document in documents for token in document[1:]
    ]


@pytest.mark.parametrize("packed", [False, True])
def test_fit_reduces_loss_on_mapped_and_packed_datasets(packed):
    preprocessor = CausalLMPreprocessor(build_tokenizer(), 6)
    texts = build_dataset(["hot tea", "tea is hot"] * 2)
    inputs, embeddings = build_embedding_encoder()
    model = keras.Model(inputs, keras.layers.Dense(len(TOKENS))(embeddings))
    losses = fit_and_get_losses(
        model, (preprocessor.pack(texts) if packed else texts.map(preprocessor)).batch(2)
    )
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: CausalLMPreprocessor(build_tokenizer())(("a", "b"), "c"),
            ValueError,
            "only prompts and completions",
        ),
        (
            lambda: CausalLMPreprocessor(build_tokenizer(), extra_features="offsets"),
            TypeError,
            "has no such argument",
        ),
        (
            lambda: CausalLMPreprocessor(WordPieceTokenizer(["[UNK]", "tea"])),
            ValueError,
            "end token",
        ),
        (
            lambda: CausalLMPreprocessor(build_tokenizer(), None).pack(build_dataset(["a"])),
            ValueError,
            "has None",
        ),
        (
            lambda: CausalLMPreprocessor(build_tokenizer()).pack(build_dataset([1])),
            TypeError,
            "of strings",
        ),
        (lambda: CausalLMPreprocessor(build_tokenizer()).pack(["a"]), TypeError, "received list"),
    ],
)
def test_invalid_input_raises(call, error, message):
    with pytest.raises(error, match=message):
        call()
