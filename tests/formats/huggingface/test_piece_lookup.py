"""Compares Marian and M2M100 directories against transformers."""

import io
import json
import random

import pytest
import sentencepiece
import transformers

import keras_tok
from tests import harness
from tests.models import ENGLISH
from tests.texts import SENTENCES, generate_random_texts

TEXTS = [
    *ENGLISH[400:600],
    *SENTENCES,
    *generate_random_texts(500),
    *[
        "茶",
        "a 茶 b",
        "茶茶",
        ">>fr<< Tea",
        ">>fr<<Tea >>de<<",
        " >>fr<<",
        "a</s> b<pad>c __fr__ d",
    ],
]


def write_proto(path, lines, model_type):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=proto,
        vocab_size=400,
        model_type=model_type,
        minloglevel=2,
    )
    path.write_bytes(proto.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    return [processor.id_to_piece(index) for index in range(3, len(processor))]


def write_vocabulary(path, special_tokens, pieces):
    """Writes the pieces shuffled, with some removed and some added that no proto has."""
    pieces = sorted({*pieces, "茶", "é", ">>fr<<", ">>de<<"})
    random.Random(0).shuffle(pieces)
    remaining = [piece for index, piece in enumerate(pieces) if index % 10 or not piece.islower()]
    path.write_text(
        json.dumps({token: index for index, token in enumerate([*special_tokens, *remaining])})
    )


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    files, marian, m2m100 = map(tmp_path_factory.mktemp, ("files", "marian", "m2m100"))
    source, target, shared, vocabulary = (files / name for name in ("s", "t", "b", "v"))
    pieces = write_proto(source, ENGLISH[:200], "unigram")
    pieces += write_proto(target, [line[::-1] for line in ENGLISH[:200]], "unigram")
    write_vocabulary(vocabulary, ["</s>", "<unk>", "<pad>"], pieces)
    transformers.MarianTokenizer(str(source), str(target), str(vocabulary)).save_pretrained(marian)

    pieces = write_proto(shared, ENGLISH[:200], "bpe")
    write_vocabulary(vocabulary, ["<s>", "<pad>", "</s>", "<unk>"], pieces)
    codes = transformers.models.m2m_100.tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["m2m100"]
    transformers.M2M100Tokenizer(
        str(vocabulary), str(shared), additional_special_tokens=[f"__{code}__" for code in codes]
    ).save_pretrained(m2m100)
    return {"marian": (marian, {}), "m2m100": (m2m100, {"src_lang": "de", "tgt_lang": "fr"})}


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("name", ["marian", "m2m100"])
def test_source_and_target_ids_match_transformers(directories, name):
    directory, languages = directories[name]
    reference = transformers.AutoTokenizer.from_pretrained(directory, **languages)
    tokenizer = keras_tok.from_pretrained(directory, special_tokens_in_strings=True, **languages)
    expected_ids = reference(TEXTS, add_special_tokens=False)["input_ids"]
    assert tokenizer(TEXTS) == tokenizer.tokenize_with_offsets(TEXTS)[0] == expected_ids

    expected = reference(TEXTS, text_target=TEXTS[::-1])
    preprocessor = keras_tok.Seq2SeqPreprocessor(tokenizer, None, None)
    features, labels, weights = preprocessor((TEXTS, TEXTS[::-1]))
    for ids, mask, rows in (
        (features["encoder_token_ids"], features["encoder_padding_mask"], expected["input_ids"]),
        (labels, weights, expected["labels"]),
    ):
        assert [r[m > 0].tolist() for r, m in zip(ids.numpy(), mask.numpy(), strict=True)] == rows

    rows = tokenizer([" ".join(line.split()[:3]) for line in ENGLISH[:200]])
    rows_without_unknown = [row for row in rows if tokenizer.token_to_id("<unk>") not in row]
    assert (
        tokenizer.detokenize(rows_without_unknown)
        == reference.batch_decode(rows_without_unknown)
        != []
    )


def test_marian_source_and_target_models_survive_saving_and_export(directories, tmp_path):
    directory, _ = directories["marian"]
    texts = [" ".join(line.split()[:2]) for line in ENGLISH[:4]]
    reference = transformers.AutoTokenizer.from_pretrained(directory)
    expected = reference(texts, text_target=texts, padding="max_length", max_length=32)
    assert expected["input_ids"] != expected["labels"]  # The two protos segment differently.
    tokenizer = keras_tok.from_pretrained(directory)
    preprocessor = keras_tok.Seq2SeqPreprocessor(tokenizer, 32, 32)

    def compute_ids(pair):
        features, labels, _ = preprocessor(pair)
        return [features["encoder_token_ids"], labels]

    actual = harness.assert_execution_modes_match(compute_ids, (texts, texts), tmp_path)
    assert actual == [expected["input_ids"], expected["labels"]]
    with pytest.raises(ValueError, match="cannot express Marian's"):
        tokenizer.save_pretrained(tmp_path / "saved")
