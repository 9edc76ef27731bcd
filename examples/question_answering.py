"""Trains a small model that finds the answer to a question in a text.

The file is JSON in the format of SQuAD.
"""

import json
import random

import keras
import numpy as np
import tensorflow as tf
import tiny_model

import keras_tok

Example = tuple[str, str, tuple[int, int]]  # Question, context, and the answer's character span.


def generate_sample() -> str:
    """Returns synthetic SQuAD data whose contexts are too long for one window."""
    rng, paragraphs = random.Random(0), []
    filler = ["The kettle is on.", "It rains outside.", "The cups are clean.", "Nobody is home."]
    for _ in range(120):
        location = rng.choice(["red tin", "top drawer", "old jar", "garden shed", "blue box"])
        sentences = rng.choices(filler, k=24)
        sentences.insert(rng.randrange(25), f"The tea is kept in the {location}.")
        context = " ".join(sentences)
        answer = {"text": location, "answer_start": context.index(location)}
        question = {"question": "Where is the tea?", "answers": [answer]}
        paragraphs.append({"context": context, "qas": [question]})
    return json.dumps({"data": [{"paragraphs": paragraphs}]})


def parse_examples(text: str) -> list[Example]:
    try:
        return [
            (item["question"], paragraph["context"], find_span(item, paragraph["context"]))
            for article in json.loads(text)["data"]
            for paragraph in article["paragraphs"]
            for item in paragraph["qas"]
        ]
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"expected the format of SQuAD, but reading it raised {error!r}."
        ) from error


def find_span(item: dict, context: str) -> tuple[int, int]:
    if not item["answers"]:
        return 0, 0  # An empty span means that there is no answer.
    start, text = item["answers"][0]["answer_start"], item["answers"][0]["text"]
    if type(start) is not int or start < 0 or not context.startswith(text, start):
        raise ValueError(
            f"the question {item.get('id', item['question'])!r} has answer_start={start!r}, but "
            f"its context does not have {text!r} there. Expected the answer's index in characters."
        )
    return start, start + len(text)


def main(argv: list[str] | None = None) -> None:
    args, training, held_out = tiny_model.load_examples(
        __doc__, parse_examples, generate_sample(), argv
    )
    questions, contexts, spans = map(list, zip(*training, strict=True))
    tokenizer = tiny_model.build_tokenizer(args.model, questions + sorted(set(contexts)))

    preprocessor = keras_tok.QuestionAnsweringPreprocessor(
        tokenizer, 96, stride=24, max_question_length=32
    )
    examples = tf.data.Dataset.from_tensor_slices((questions, contexts, spans))
    windows = examples.batch(256).map(preprocessor)

    inputs, vectors = tiny_model.build_encoder(preprocessor)
    logits = keras.layers.Dense(2)(vectors)
    model = keras.Model(inputs, (logits[..., 0], logits[..., 1]))
    tiny_model.train_model(model, windows.unbatch(), args.epochs)

    questions, contexts, spans = map(list, zip(*held_out, strict=True))
    features = preprocessor(questions, contexts)
    start_logits, end_logits = model.predict(features, verbose=0)
    predictions = preprocessor.best_answers(contexts, features, start_logits, end_logits)["text"]
    answers = [context[start:end] for context, (start, end) in zip(contexts, spans, strict=True)]
    print(f"{questions[0]} -> {predictions[0]}")
    print(f"Held-out accuracy: {np.mean(np.array(predictions) == answers):.2f}")


if __name__ == "__main__":
    main()
