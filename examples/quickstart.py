"""Trains a tiny masked language model, fills in a [MASK], and exports the model for raw text.

python quickstart.py
python quickstart.py --model google-bert/bert-base-uncased --text my_text.txt
"""

import argparse
import re
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import keras
import tensorflow as tf

import keras_tok

SEQUENCE_LENGTH = 32


def read_sentences(path: Path | None) -> list[str]:
    """Returns the sentences of `path`, or else those of Python's built-in help topics."""
    if path:
        paragraphs = path.read_text(encoding="utf-8-sig").splitlines()
    else:
        paragraphs = "\n\n".join(topics.values()).split("\n\n")
        paragraphs = [text for text in paragraphs if text.rstrip().endswith(".")]
    normalized = (" ".join(text.split()) for text in paragraphs)
    return [sentence for text in normalized for sentence in re.split(r"(?<=\.) ", text) if sentence]


def build_tokenizer(model: str | None, sentences: list[str]) -> keras_tok.Tokenizer:
    # Text produces special tokens only with `special_tokens_in_strings=True`.
    if model:
        tokenizer = keras_tok.from_pretrained(model, special_tokens_in_strings=True)
    else:
        # The learned pieces have no [MASK], so it gets the next id after them.
        tokenizer = keras_tok.SentencePieceTokenizer.train(
            sentences, 1500, mask_token="[MASK]", special_tokens_in_strings=True
        )
    if tokenizer.mask_token_id is None:
        tokenizer = tokenizer.with_added_tokens(["[MASK]"])
    return tokenizer


def train_model(
    tokenizer: keras_tok.Tokenizer, sentences: list[str], steps: int
) -> tuple[keras.Layer, keras.Layer]:
    """Returns an encoder of ids, and the head that turns its vectors into logits."""
    preprocessor = keras_tok.MaskedLMPreprocessor(tokenizer, SEQUENCE_LENGTH, seed=0)
    dataset = tf.data.Dataset.from_tensor_slices(sentences).shuffle(len(sentences)).repeat()
    dataset = dataset.batch(64).map(preprocessor).prefetch(2)

    encoder = keras.Sequential(
        [
            keras.layers.Embedding(tokenizer.vocabulary_size(), 48),
            keras.layers.Conv1D(96, 5, padding="same", activation="relu"),
            keras.layers.LayerNormalization(),
        ]
    )
    head = keras.layers.Dense(tokenizer.vocabulary_size())
    features = {
        name: keras.Input(spec.shape[1:], dtype=spec.dtype.name, name=name)
        for name, spec in dataset.element_spec[0].items()
    }
    vectors = encoder(features["token_ids"])
    masked = keras.ops.take_along_axis(vectors, features["mask_positions"][..., None], axis=1)
    model = keras.Model(features, head(masked))
    model.compile(
        keras.optimizers.Adam(0.005),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        weighted_metrics=["accuracy"],
    )
    model.fit(dataset, epochs=4, steps_per_epoch=max(steps // 4, 1), shuffle=False, verbose=2)
    return encoder, head


def build_mask_filler(
    tokenizer: keras_tok.Tokenizer, encoder: keras.Layer, head: keras.Layer
) -> keras.Model:
    """Returns a model from raw strings to ids, in which each mask is replaced by a prediction."""
    text = keras.Input((), dtype="string")
    ids = keras_tok.TextPreprocessor(tokenizer, None)(text)["token_ids"]
    predictions = keras.ops.argmax(head(encoder(ids)), axis=-1)
    is_mask = keras.ops.equal(ids, tokenizer.mask_token_id)
    return keras.Model(text, keras.ops.where(is_mask, predictions, ids))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="take the tokenizer of this hub id or directory")
    parser.add_argument("--text", type=Path, help="train on this UTF-8 file")
    parser.add_argument("--prompt", default="The expression is [MASK] in the same way.")
    parser.add_argument("--steps", type=int, default=600, help="batches to train on")
    args = parser.parse_args(argv)
    keras.utils.set_random_seed(0)

    try:
        sentences = read_sentences(args.text)
        if not sentences:
            raise ValueError(
                f"{args.text} has no text. Expected one paragraph or sentence per line."
            )
        tokenizer = build_tokenizer(args.model, sentences)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    prompt = args.prompt.replace("[MASK]", tokenizer.id_to_token(tokenizer.mask_token_id))
    (ids,) = tokenizer([prompt])
    print(tokenizer)
    print("Mask id: ", tokenizer.mask_token_id)
    print("Tokens:  ", [tokenizer.id_to_token(token_id) for token_id in ids])
    print("As text: ", tokenizer.detokenize(ids))

    model = build_mask_filler(tokenizer, *train_model(tokenizer, sentences, args.steps))
    prompts = tf.constant([prompt])
    print(
        "Filled:  ",
        tokenizer.detokenize(model.predict(prompts, verbose=0)[0], skip_special_tokens=True),
    )

    with tempfile.TemporaryDirectory() as export_directory:
        model.export(export_directory, verbose=False)
        exported = tf.saved_model.load(export_directory)
        served = exported.serve(prompts).numpy()
    print("Exported:", tokenizer.detokenize(served[0], skip_special_tokens=True))


if __name__ == "__main__":
    main()
