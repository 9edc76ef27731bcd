"""Checks that need their own process. Tests run them with `python -m`."""

import atexit
import gc

# Garbage collection would otherwise scan TensorFlow's modules during import and again at exit.
gc.set_threshold(50_000, 5, 5)
atexit.register(gc.freeze)
