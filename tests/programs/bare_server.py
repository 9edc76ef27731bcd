"""Loads exports as TensorFlow Serving does, with nothing but TensorFlow and tensorflow-text.

Each argument is JSON: a directory, and the inputs for each signature. It prints their outputs.
"""

import json
import sys

# Importing these now fails. TensorFlow imports JAX and SciPy only if they are installed.
sys.modules.update(dict.fromkeys(["keras_tok", "sentencepiece", "jax", "scipy"]))

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
import tensorflow_text  # noqa: E402, F401

tf.constant(0)  # GPU discovery logs errors, which must not count as errors of an export.
print("Loading", file=sys.stderr, flush=True)
for directory, requests in map(json.loads, sys.argv[1:]):
    responses = {}
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], directory).signature_def
        for name, inputs in requests.items():
            signature = signatures[name]
            feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
            fetches = {key: output.name for key, output in signature.outputs.items()}
            outputs = session.run(fetches, feeds)
            responses[name] = {key: np.asarray(value).tolist() for key, value in outputs.items()}
    print(json.dumps(responses, default=bytes.decode))
