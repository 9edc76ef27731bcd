import copy
import pickle
import random
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
import transformers
from transformers.pipelines.token_classification import (
    AggregationStrategy,
    TokenClassificationPipeline,
)

import keras_tok
from tests import models
from tests.english import ENGLISH
from tests.harness import assert_execution_modes_match, convert_to_python, run_eagerly

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "MISC"]
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "in", "Zoë", "Ada", "New", "York", "##er", ",", "東"]
# The logits of a tagger that ignores context. Unlisted tokens get O.
TOKEN_LABELS = {"Zoë": "B-PER", "Ada": "I-PER", "New": "B-LOC", "York": "I-LOC", "##er": "B-PER"}
TOKEN_LOGITS = (
    9
    * np.eye(len(LABELS), dtype="float32")[
        [LABELS.index(TOKEN_LABELS.get(token, "O")) for token in TOKENS]
    ]
)
EXTRA_FEATURES = ["offsets", "word_ids"]


@pytest.fixture(scope="module")
def tokenizer():
    return keras_tok.WordPieceTokenizer(TOKENS)


@pytest.fixture(scope="module")
def preprocessor(tokenizer):
    return keras_tok.TextPreprocessor(tokenizer, None, extra_features=EXTRA_FEATURES)


@pytest.fixture(scope="module")
def word_preprocessor(tokenizer):
    return keras_tok.TokenClassificationPreprocessor(tokenizer, 7, padding_side="left")


@pytest.fixture(scope="module")
def decoder():
    return keras_tok.EntityDecoder(LABELS)


def compute_logits(features):
    return tf.gather(TOKEN_LOGITS, features["token_ids"])


def list_spans(entities):
    """Returns each text's (text, label, start, end) tuples."""
    columns = (convert_to_python(entities[name]) for name in ("text", "label", "start", "end"))
    return [list(zip(*row, strict=True)) for row in zip(*columns, strict=True)]


def run_reference(reference, text, logits):
    """Runs the post-processing of transformers' pipeline, whose constructor needs PyTorch."""
    pipeline = object.__new__(TokenClassificationPipeline)
    pipeline.tokenizer, strategy = reference, AggregationStrategy.FIRST
    pipeline.model = types.SimpleNamespace(config=types.SimpleNamespace(id2label=LABELS))
    inputs = reference(text, return_offsets_mapping=True, return_special_tokens_mask=True)
    probabilities = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    tokens = pipeline.gather_pre_entities(
        *(text, inputs["input_ids"], probabilities[: len(inputs["input_ids"])]),
        *(inputs["offset_mapping"], inputs["special_tokens_mask"], strategy),
    )
    return [group for group in pipeline.aggregate(tokens, strategy) if group["entity_group"] != "O"]


@pytest.mark.hub
def test_entities_equal_those_of_transformers_for_random_logits(decoder):
    reference = transformers.AutoTokenizer.from_pretrained(models.HUB_IDS["bert-cased"])
    tokenizer = models.load_pretrained("bert-cased")
    texts = [*ENGLISH[:100], "", " ", "Zoë😀 in 東京,  São Paulo", "a" * 200]
    features = keras_tok.TextPreprocessor(tokenizer, None, extra_features=EXTRA_FEATURES)(texts)
    logits = np.random.default_rng(0).normal(size=(*features["token_ids"].shape, len(LABELS)))
    entities = decoder(texts, features, logits)
    for row, (text, spans) in enumerate(zip(texts, list_spans(entities), strict=True)):
        groups = run_reference(reference, text, logits[row])
        assert spans == [
            (text[g["start"] : g["end"]], g["entity_group"], g["start"], g["end"]) for g in groups
        ]
        assert entities["score"][row] == pytest.approx([g["score"] for g in groups], abs=1e-5)
    assert sum(map(len, entities["text"])) > 500


def test_execution_modes_match(preprocessor, tmp_path):
    decoder = keras_tok.EntityDecoder(dict(enumerate(LABELS)), dtype="int64")
    tagger = keras.layers.Embedding(*TOKEN_LOGITS.shape, weights=[TOKEN_LOGITS])

    def find_entities(texts):
        features = preprocessor(texts)
        return decoder(texts, features, tagger(features["token_ids"]))

    texts = ["東 Zoë Ada Zoë, in New\n Yorker", "", "York in", "York"]
    entities = assert_execution_modes_match(find_entities, texts, tmp_path)
    assert list_spans(entities) == [
        [("Zoë Ada", "PER", 2, 9), ("Zoë", "PER", 10, 13), ("New\n Yorker", "LOC", 18, 29)],
        [],
        [("York", "LOC", 0, 4)],
        [("York", "LOC", 0, 4)],
    ]
    assert entities["score"][2] == pytest.approx([np.exp(9) / (np.exp(9) + 5)])
    assert find_entities(tf.constant(texts))["start"].dtype == tf.int64


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("I-A I-A B-A I-B O I-B", ["A01", "A2", "B3", "B5"]),
        ("A A O A B B", ["A01", "A3", "B45"]),
        ("S-A I-A E-A I-A B-A E-A", ["A0", "A12", "A3", "A45"]),
        ("B-A L-A U-A U-A I-A O", ["A01", "A2", "A3", "A4"]),
        ("E-MAIL E-MAIL B-A-B I-A-B X-A O", ["E-MAIL01", "A-B23", "X-A4"]),
    ],
)
def test_label_schemes_determine_entity_boundaries(labels, expected, preprocessor):
    names, text = sorted(set(labels.split())), "0 1 2 3 4 5"
    logits = np.eye(len(names))[[0, *map(names.index, labels.split()), 0]]
    with run_eagerly():
        entities = keras_tok.EntityDecoder(names)(text, preprocessor(text), logits)
    pairs = zip(entities["label"], entities["text"], strict=True)
    assert [label + words.replace(" ", "") for label, words in pairs] == expected


def test_pre_split_words_are_located_in_joined_or_original_text(word_preprocessor, decoder):
    texts = tf.constant(["\tin  New\r\nYork, Zoë", "", "in\u00a0in in in Yorker Zoë"])
    words = tf.strings.split(texts)
    features = word_preprocessor(words)
    logits = compute_logits(features)
    # The last row is truncated inside "Yorker", which is still one word.
    assert list_spans(decoder(texts, features, logits)) == [
        [("New\r\nYork,", "LOC", 5, 15), ("Zoë", "PER", 16, 19)],
        [],
        [("Yorker", "LOC", 12, 18)],
    ]
    words = [["New", "", "York", "Zoë"], [], ["Ada"]]
    features = word_preprocessor(words)
    assert list_spans(decoder(words, features, compute_logits(features))) == [
        [("New  York", "LOC", 0, 9), ("Zoë", "PER", 10, 13)],
        [],
        [("Ada", "PER", 0, 3)],
    ]
    with pytest.raises(tf.errors.InvalidArgumentError, match="3 words with word_count=4"):
        decoder(tf.constant(["New York Zoë", "", "Ada"]), features, compute_logits(features))


@pytest.mark.parametrize("tokenizer_type", ["byte_pair", "sentence_piece"])
def test_entities_exclude_whitespace_tokens(tokenizer_type, decoder):
    tokenizer = models.build_tiny_tokenizer(tokenizer_type)
    texts = ["  the   value\u3000 ", " \n "]
    with run_eagerly():
        features = keras_tok.TextPreprocessor(tokenizer, 20, extra_features=EXTRA_FEATURES)(texts)
    logits = np.eye(len(LABELS))[np.full((2, 20), LABELS.index("B-LOC"))]
    assert decoder(texts, features, logits)["text"] == [["the", "value"], []]


def test_result_of_row_is_independent_of_batch(preprocessor, decoder):
    generator = random.Random(0)
    words = ["York", "Ada", "New", "Yorker", ",", "😀", " "]
    texts = [" ".join(generator.choices(words, k=generator.randrange(5))) for _ in range(40)]

    def find_spans(batch):
        features = preprocessor(batch)
        return list_spans(decoder(batch, features, compute_logits(features)))

    assert find_spans(texts) == [find_spans([text])[0] for text in texts]
    assert find_spans([]) == []
    assert find_spans([b"\xff\xe6\x9d York"]) == [[("York", "LOC", 3, 7)]]


def test_nested_batch_with_half_precision_logits_returns_dense_outputs(preprocessor, decoder):
    texts = [["Zoë Zoë", "in"], ["York"]]
    with run_eagerly():
        features = preprocessor(tf.ragged.constant(texts))
        logits = tf.cast(compute_logits(features), tf.bfloat16)
        entities = decoder(texts, features, logits, return_lengths=True)
    assert entities["text"] == [[["Zoë", "Zoë"], ["", ""]], [["York", ""]]]
    assert entities["lengths"] == [[2, 0], [1]]


def test_outside_label_is_omitted_by_copies(preprocessor):
    names = {str(i): f"LABEL_{i}" for i in reversed(range(len(LABELS)))}
    decoder = keras_tok.EntityDecoder(names, outside_label="LABEL_0")
    for copied in (copy.deepcopy(decoder), pickle.loads(pickle.dumps(decoder))):
        assert copied.get_config() == decoder.get_config()
    with run_eagerly():
        features = preprocessor("in York")
        assert copied("in York", features, compute_logits(features))["label"] == ["LABEL_4"]


@pytest.mark.parametrize(
    ("label_names", "options", "message"),
    [
        *(
            (names, {}, "a name for each logit")
            for names in ([], "O", {"O"}, {"O": 0}, {1: "O"}, 3)
        ),
        (["O", 1], {}, "Received 1 for `label_names`"),
        (["O"], {"outside_label": "NONE"}, "outside_label='NONE'"),
        (["O", "B-PER"], {"outside_label": "B-PER"}, "have no prefix"),
        (["O"], {"dtype": "float32"}, "dtype='float32'"),
    ],
)
def test_invalid_options_raise(label_names, options, message):
    with pytest.raises(ValueError, match=message):
        keras_tok.EntityDecoder(label_names, **options)


def test_mismatched_inputs_raise(preprocessor, decoder):
    texts = ["in New York", "in"]
    features = preprocessor(texts)
    logits = compute_logits(features)
    with pytest.raises(ValueError, match=r'extra_features=\["offsets", "word_ids"\]'):
        decoder(texts, {"token_ids": features["token_ids"]}, logits)
    with pytest.raises(ValueError, match="not its argmax"):
        decoder(texts, features, tf.argmax(logits, -1))
    pair_features = features | {"word_ids": features["word_ids"][:, ::-1]}
    for arguments, message in [
        ((texts[:1], features, logits), "1 texts for 2 rows of features"),
        ((texts[::-1], features, logits), "exceed the length of a text by 9"),
        ((texts, features, logits[:, :-1]), "8 rows of logits for 10 tokens"),
        ((texts, features, logits[..., :3]), "3 logits for a token, but `label_names` has 6"),
        ((texts, pair_features, logits), "features of single texts"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            decoder(*arguments)
