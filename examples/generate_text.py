"""Generates text with a pretrained model, and exports that as one SavedModel for strings.

    python examples/generate_text.py OUTPUT_DIRECTORY "My dog" "The best tea is"

It needs the keras-hub extra. The export needs only `tensorflow` and `tensorflow_text` to run.
"""

import argparse

import keras
import keras_hub
import tensorflow as tf

import keras_tok


def export_model(task, output_directory):
    preprocessor = task.preprocessor

    def generate(prompts):
        features = preprocessor.generate_preprocess(prompts)
        generated = task.generate_step(features, [preprocessor.tokenizer.end_token_id])
        return preprocessor.generate_postprocess(generated)

    archive = keras.export.ExportArchive()
    archive.track(task)
    archive.add_endpoint("generate", generate, [tf.TensorSpec([None], tf.string)])
    archive.write_out(str(output_directory), verbose=False)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", help="where to write the SavedModel")
    parser.add_argument("prompts", nargs="*", default=["My dog", "The best way to make tea is"])
    parser.add_argument("--model", default="hf://distilbert/distilgpt2")
    parser.add_argument("--length", type=int, default=24, help="in tokens, prompt included")
    options = parser.parse_args(arguments)

    tokenizer = keras_tok.from_pretrained(options.model)
    task = keras_hub.models.CausalLM.from_preset(options.model, preprocessor=None)
    task = keras_tok.attach(task, keras_tok.CausalLMPreprocessor(tokenizer, options.length))
    task.compile(sampler="greedy")
    print("Generated:", task.generate(options.prompts))

    export_model(task, options.output_directory)
    exported = tf.saved_model.load(options.output_directory)
    served = exported.generate(tf.constant(options.prompts))
    print("Exported: ", [text.decode() for text in served.numpy()])


if __name__ == "__main__":
    main()
