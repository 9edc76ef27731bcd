import json
import random

import pytest

from tests import models


@pytest.mark.hub
def test_long_word_segmentation_has_the_best_score():
    rng, reference = random.Random(0), models.load_reference("t5")
    scores = [score for _, score in json.loads(reference.to_str())["model"]["vocab"]]
    texts = ["".join(rng.choices("0123456789abcdef", k=3000)) for _ in range(60)]
    texts += ["tea " + "-" * 1000, "short", "é☃" * 200 + "ab" * 300]
    expected = reference.encode_batch(texts, add_special_tokens=False)
    tokenizer = models.load_pretrained("t5")
    for ids, encoding in zip(tokenizer(texts), expected, strict=True):
        assert sum(scores[i] for i in ids) == pytest.approx(
            sum(scores[i] for i in encoding.ids), abs=1e-6
        )
        assert tokenizer.detokenize(ids) == tokenizer.detokenize(encoding.ids)
