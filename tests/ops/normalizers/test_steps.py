"""Compares each normalizer with its equivalent in `tokenizers`."""

import json

import pytest
import tensorflow as tf
from tokenizers import Regex, normalizers

from keras_tok.formats.huggingface.tokenizer_json.components import read_normalizer
from keras_tok.ops.core.text import Text
from keras_tok.ops.normalizers.steps import StepSequence, build_normalizer_steps
from tests.texts import SENTENCES, generate_random_texts

N = normalizers
REFERENCES = [
    *(N.NFC(), N.NFKD(), N.Lowercase(), N.StripAccents(), N.Nmt(), N.Prepend("▁")),
    *(
        N.Strip(),
        N.Strip(left=False),
        N.BertNormalizer(),
        N.BertNormalizer(False, True, False, False),
    ),
    *(
        N.Replace("''", "\\1"),
        N.Replace(Regex(r"\A +| +\z"), ""),
        N.Replace(Regex(r"\p{L}{2}"), "é"),
    ),
]


@pytest.mark.parametrize("reference", REFERENCES, ids=str)
def test_normalizer_matches_reference(reference):
    texts = SENTENCES + generate_random_texts(2000)
    steps = StepSequence(
        build_normalizer_steps(read_normalizer(json.loads(reference.__getstate__())))
    )
    rows = steps(Text.join(tf.constant(texts))).split_rows().numpy()
    assert [row.decode() for row in rows] == list(map(reference.normalize_str, texts))
