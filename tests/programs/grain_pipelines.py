"""Feeds `fit` from Grain under the current Keras backend, and prints the results as JSON."""

import itertools
import json

import grain
import keras
import numpy as np

import keras_tok

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hot", "tea", "user", "assistant"]
TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }}[SEP]{% endfor %}"
READ_OPTIONS = grain.ReadOptions(num_threads=4, prefetch_buffer_size=4)


def fit_model(dataset, *last_layers):
    """Returns the loss of each epoch."""
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    logits = keras.Sequential([keras.layers.Embedding(len(TOKENS), len(TOKENS)), *last_layers])(ids)
    model = keras.Model([ids], logits)
    model.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(True))
    return model.fit(dataset, epochs=2, verbose=0, shuffle=False).history["loss"]


def run_labels(tokenizer):
    preprocessor = keras_tok.TextPreprocessor(tokenizer, 4)
    source = grain.MapDataset.source([("hot", 0), ("tea tea", 1)] * 4)
    dataset = source.batch(2).map(preprocessor)
    features, labels = dataset[0]
    return {
        "token_ids": features["token_ids"].tolist(),
        "labels": labels.tolist(),
        "losses": fit_model(dataset, keras.layers.GlobalAveragePooling1D()),
    }


def run_chats(tokenizer):
    preprocessor = keras_tok.ChatPreprocessor(tokenizer, 6, chat_template=TEMPLATE)
    chats = [
        [{"role": "user", "content": text}, {"role": "assistant", "content": "tea"}]
        for text in ("hot", "") * 4
    ]
    dataset = grain.MapDataset.source(chats).batch(2, batch_fn=list).map(preprocessor)
    _, labels, weights = dataset[0]
    return {"labels": labels.tolist(), "weights": weights.tolist(), "losses": fit_model(dataset)}


def run_masks(tokenizer):
    """Returns the masked positions of four epochs, and of the last two in a resumed run."""

    def create_iterator():
        preprocessor = keras_tok.MaskedLMPreprocessor(tokenizer, 64)
        source = grain.MapDataset.source(["hot tea " * 30] * 2).seed(7).repeat(4)
        return iter(source.batch(2).random_map(preprocessor).to_iter_dataset(READ_OPTIONS))

    def read_positions(batches):
        return [np.asarray(features["mask_positions"]).tolist() for features, _, _ in batches]

    iterator, resumed = create_iterator(), create_iterator()
    first_epochs = read_positions(itertools.islice(iterator, 2))
    resumed.set_state(iterator.get_state())
    return {"all": first_epochs + read_positions(iterator), "resumed": read_positions(resumed)}


def main():
    keras.utils.set_random_seed(0)
    tokenizer = keras_tok.WordPieceTokenizer(TOKENS)
    runs = {"labels": run_labels, "chats": run_chats, "masks": run_masks}
    results = {name: run(tokenizer) for name, run in runs.items()}
    print(json.dumps({"backend": keras.backend.backend(), **results}))


if __name__ == "__main__":
    main()
