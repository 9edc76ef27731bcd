"""Writes auto_tokenizer.json: the tables by which `AutoTokenizer` selects and configures a class.

python tools/make_transformers_tables.py
"""

import json
from pathlib import Path

from transformers.models.auto import tokenization_auto as auto
from transformers.models.m2m_100 import tokenization_m2m_100
from transformers.models.mbart import tokenization_mbart
from transformers.models.mbart50 import tokenization_mbart50
from transformers.models.nllb import tokenization_nllb
from transformers.models.whisper import tokenization_whisper

OUTPUT_PATH = Path(__file__).parents[1] / "keras_tok/formats/huggingface/auto_tokenizer.json"


def make_tables():
    class_names = {
        model_type: name.removesuffix("Fast")
        for model_type, name in sorted(auto.TOKENIZER_MAPPING_NAMES.items())
        if name
    }
    return {
        "class_by_model_type": class_names,
        "types_that_overrule_the_config": sorted(auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS),
        "ids_that_are_read_as_they_are": auto.MODEL_IDS_TO_TOKENIZERS_BACKEND,
        "m2m100_languages": tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES,
        "mbart_languages": tokenization_mbart.FAIRSEQ_LANGUAGE_CODES,
        "mbart50_languages": tokenization_mbart50.FAIRSEQ_LANGUAGE_CODES,
        "nllb_languages": tokenization_nllb.FAIRSEQ_LANGUAGE_CODES,
        "whisper_languages": tokenization_whisper.TO_LANGUAGE_CODE,
    }


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(table)}" for name, table in make_tables().items()]
    OUTPUT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="ascii")
