"""A base class for steps whose slow path is guarded by one regex search."""

import tensorflow as tf

from keras_tok.ops.core.text import Text


class FastPathStep(tf.Module):
    """A step with a fast path for text that does not match `slow_path_pattern`.

    The slow path is correct for any text.
    """

    slow_path_pattern: str  # An RE2 pattern.

    def __call__(self, text: Text) -> Text:
        return text.apply_if(
            text.contains(self.slow_path_pattern), self.run_slow_path, self.run_fast_path
        )

    def run_slow_path(self, text: Text) -> Text:
        raise NotImplementedError

    def run_fast_path(self, text: Text) -> Text:
        return text
