"""Runs the `sentencepiece` trainer. As a script, it reads its arguments from standard input.

It imports nothing of keras_tok, so that it starts without TensorFlow.
"""

import io
import pickle
import sys
from typing import Any

import sentencepiece


def train_proto(sentences: list[Any], options: dict[str, Any]) -> bytes | RuntimeError:
    """Returns the serialized proto, or the trainer's error."""
    proto = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences), model_writer=proto, **options
        )
    except RuntimeError as error:
        return error
    return proto.getvalue()


if __name__ == "__main__":
    pickle.dump(train_proto(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
