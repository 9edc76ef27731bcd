"""Exports a text classifier with three signatures: tokenize, predict and detokenize.

    python examples/serving.py OUTPUT_DIRECTORY [--model HUB_ID]

The export needs only `tensorflow` and `tensorflow_text` to run.
"""

import argparse

import keras
import tensorflow as tf

import keras_tok

REVIEWS = {
    "a good film": 1,
    "great fun": 1,
    "good and warm": 1,
    "a great story": 1,
    "a bad film": 0,
    "no fun": 0,
    "dull and cold": 0,
    "a dull story": 0,
}


def build_tokenizer(texts):
    words = sorted({word for text in texts for word in text.split()})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words]
    return keras_tok.WordPieceTokenizer(vocabulary, lowercase=True)


def train_classifier(tokenizer):
    text = keras.Input((), dtype="string")
    features = keras_tok.TextPreprocessor(tokenizer, sequence_length=16)(text)
    tokens = keras.layers.Embedding(tokenizer.vocabulary_size(), 8)(features["token_ids"])
    pooled = keras.layers.GlobalAveragePooling1D()(tokens, mask=features["padding_mask"])
    model = keras.Model(text, keras.layers.Dense(1, activation="sigmoid")(pooled))
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    reviews = tf.data.Dataset.from_tensors((list(REVIEWS), list(REVIEWS.values())))
    model.fit(reviews.repeat(60), verbose=0)
    return model


def export_model(model, tokenizer, output_directory):
    # A signature takes and returns only dense tensors, so ids are padded, with row lengths.
    def tokenize(text):
        return tokenizer(text, return_lengths=True)

    def predict(text):
        return {"score": model(text)[:, 0]}

    def detokenize(ids, lengths):
        return {"text": tokenizer.detokenize(tf.RaggedTensor.from_tensor(ids, lengths))}

    text = tf.TensorSpec([None], tf.string, "text")
    ids = tf.TensorSpec([None, None], tf.int32, "ids")
    lengths = tf.TensorSpec([None], tf.int32, "lengths")
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("predict", predict, [text])  # The first is also "serving_default".
    archive.add_endpoint("tokenize", tokenize, [text])
    archive.add_endpoint("detokenize", detokenize, [ids, lengths])
    archive.write_out(output_directory, verbose=False)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", help="where to write the SavedModel")
    parser.add_argument("--model", help="the hub id or directory of a pretrained tokenizer")
    options = parser.parse_args(arguments)

    keras.utils.set_random_seed(0)
    tokenizer = (
        keras_tok.from_pretrained(options.model) if options.model else build_tokenizer(REVIEWS)
    )
    export_model(train_classifier(tokenizer), tokenizer, options.output_directory)

    served = tf.saved_model.load(options.output_directory)
    text = tf.constant(["a great film", "dull"])
    tokens = served.signatures["tokenize"](text=text)
    print("tokenize:  ", tokens["ids"].numpy().tolist(), tokens["lengths"].numpy().tolist())
    print("predict:   ", served.signatures["predict"](text=text)["score"].numpy().round(2))
    print("detokenize:", served.signatures["detokenize"](**tokens)["text"].numpy().tolist())


if __name__ == "__main__":
    main()
