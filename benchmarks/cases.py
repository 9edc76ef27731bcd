"""The benchmark cases, and the implementations that each one compares."""

import dataclasses

MODELS = {
    "BERT": "google-bert/bert-base-uncased",
    "GPT-2": "openai-community/gpt2",
    "T5": "google-t5/t5-small",
    "RoBERTa": "FacebookAI/roberta-base",
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "Whisper": "openai/whisper-tiny",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
TEXT_SUFFIXES = {
    "english": "",
    "mix": ", mix",
    "technical": ", technical",
    "code": ", code",
    "other": ", other languages",
    "scripts": ", other scripts",
}
PROTOS = {"T5": "spiece.model", "XLM-R": "sentencepiece.bpe.model"}
ENTITY_LABELS = ("O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC")
SEPARATORS = ("\n\n", "\n", ". ")
SAMPLING_ALPHA = 0.1

SUBJECT, KERAS_HUB, REFERENCE = "keras_tok", "keras-hub", "tokenizers 0.23"
TRANSFORMERS, SEMCHUNK = "transformers", "semchunk"
TENSORFLOW_TEXT, TEXT_VECTORIZATION = "tensorflow-text (inexact)", "TextVectorization"
PREVIOUS = "previous"  # Another checkout of keras_tok.
BASELINE = "baseline"  # A second keras_tok process, which runs a case's `baseline`.
NATIVE = ("tokenizers 1.x", "tokie", "gigatoken", "sentencepiece")


@dataclasses.dataclass(frozen=True)
class Case:
    task: str
    model: str
    peers: tuple[str, ...] = ()
    text: str = "english"
    baseline: "Case | None" = None  # Another keras_tok case to compare with, instead of peers.

    @property
    def name(self):
        return f"{self.task}, {self.model}" + TEXT_SUFFIXES[self.text]

    def list_implementations(self, with_previous):
        """Returns them in the order of timing. keras-hub is last, as it may take long."""
        peers = sorted(self.peers, key=lambda peer: peer == KERAS_HUB)
        return (SUBJECT, *[PREVIOUS] * with_previous, *([BASELINE] if self.baseline else peers))


def _generate_tokenizer_cases():
    native_peers = {
        "BERT": ("tokenizers 1.x", "tokie"),
        "GPT-2": ("tokenizers 1.x", "tokie", "gigatoken"),
        "T5": ("tokenizers 1.x", "tokie", "sentencepiece"),
    }
    # Loading comes first, while nothing is cached.
    yield from (Case("load", model, (KERAS_HUB, REFERENCE)) for model in ("BERT", "GPT-2"))
    yield Case("load", "XLM-R", (REFERENCE,))
    for model, native in native_peers.items():
        exportable = (KERAS_HUB,) if model == "GPT-2" else (KERAS_HUB, TENSORFLOW_TEXT)
        for batch_size in (1, 8, 32, 256):
            yield Case(f"batches of {batch_size}", model, (*exportable, *native), "technical")
        for text in ("mix", "code", "scripts"):
            yield Case("batches of 256", model, native, text)
        yield from (Case("long stream", model, native, text) for text in ("english", "other"))
        for task in ("exported model", "offsets", "special token in each row"):
            yield Case(task, model, baseline=Case("batches of 256", model))
        for task in ("eager short string", "eager detokenize", "detokenize"):
            yield Case(task, model, (KERAS_HUB,))
        yield Case("100 kB documents into 128", model, baseline=Case("100 kB documents", model))
    task = "batches of 256"
    for model in ("cl100k", "o200k", "Qwen3", "SmolLM2"):
        yield Case(task, model, baseline=Case(task, "GPT-2"))
    yield from (Case(task, model, (KERAS_HUB,)) for model in ("Mistral", "XLM-R"))
    yield from (Case(task, model, (REFERENCE,)) for model in ("Falcon", "CLIP"))
    yield Case("special token in each row", "Whisper", baseline=Case(task, "Whisper"))
    yield Case("sampling", "T5", ("sentencepiece",))
    yield Case("sampling", "GPT-2", (REFERENCE,))


def _generate_feature_cases():
    for task in ("text features", "pair features", "masked LM features"):
        yield from (Case(task, model, (KERAS_HUB,)) for model in ("BERT", "RoBERTa"))
    yield Case("causal LM features", "GPT-2", (KERAS_HUB,))
    for task in ("question answering", "token labels"):
        yield from (Case(task, model, (REFERENCE,)) for model in ("BERT", "XLM-R"))
    for task in ("chat features", "chat features through render"):
        yield Case(task, "SmolLM2", (TRANSFORMERS,))
    for task in ("render 1,000 messages", "render 3 MB"):
        yield Case(task, "SmolLM2", baseline=Case("render", "SmolLM2"))
    yield Case("training step", "GPT-2", (KERAS_HUB,))
    yield Case("shards", "GPT-2", text="other", baseline=Case("long stream", "GPT-2", text="other"))
    yield Case("entities", "BERT", (TRANSFORMERS,))
    for task in ("chunks", "chunks with separators"):
        yield from (Case(task, model, (SEMCHUNK,)) for model in ("BERT", "GPT-2", "T5"))
    yield from (Case(task, "GPT-2") for task in ("stream step", "stream step with stop strings"))


def _generate_training_cases():
    for text in ("english", "scripts"):
        yield Case("train", "WordPiece", (REFERENCE,), text)
        yield Case("train", "byte-pair", (REFERENCE,), text)
        yield Case("train", "SentencePiece", ("sentencepiece",), text)
    for model, trained in {
        "BERT": "WordPiece",
        "GPT-2": "byte-pair",
        "T5": "SentencePiece",
    }.items():
        baseline = Case("train 4,000 tokens", trained, text="scripts")
        yield Case("extend by 4,000 tokens", model, text="scripts", baseline=baseline)
    for batch_size in (32, 256):
        yield Case(f"vectorization of {batch_size}", "WordPiece", (TEXT_VECTORIZATION,))


CASES = [*_generate_tokenizer_cases(), *_generate_feature_cases(), *_generate_training_cases()]
