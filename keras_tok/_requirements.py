"""Sets TensorFlow up: imports tensorflow-text, and leaves the GPUs to another Keras backend."""

import contextlib
import importlib
import importlib.metadata

import keras
import tensorflow as tf


def _get_minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _import_tensorflow_text() -> None:
    expected = _get_minor_version(tf.__version__)
    advice = (
        f'With TensorFlow {tf.__version__}, run: pip install "tensorflow-text=={expected}.*". '
        "It has wheels for Linux and Apple silicon; on Windows, use WSL."
    )
    try:
        installed = importlib.metadata.version("tensorflow-text")
    except importlib.metadata.PackageNotFoundError:
        installed = expected  # The distribution may have another name, as nightly builds do.
    # Loading a mismatched library can crash the process, so this is checked first.
    if _get_minor_version(installed) != expected:
        raise ImportError(
            f"keras_tok found tensorflow-text {installed}, which does not match. {advice}"
        )
    try:
        importlib.import_module("tensorflow_text")
    except (ImportError, tf.errors.NotFoundError) as error:
        raise ImportError(f"keras_tok cannot import tensorflow-text ({error}). {advice}") from error


def _hide_gpus_from_tensorflow() -> None:
    """TensorFlow's first op would reserve the memory of every GPU, which JAX or PyTorch needs."""
    if keras.backend.backend() == "tensorflow":
        return
    gpus = tf.config.list_physical_devices("GPU")
    is_configured = tf.config.get_visible_devices("GPU") != gpus or any(
        tf.config.experimental.get_memory_growth(gpu)
        or tf.config.get_logical_device_configuration(gpu)
        for gpu in gpus
    )
    if gpus and not is_configured:
        with contextlib.suppress(RuntimeError):  # TensorFlow has started already.
            tf.config.set_visible_devices([], "GPU")


_import_tensorflow_text()
_hide_gpus_from_tensorflow()
