import random

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def set_random_seed():
    """Seeds Python's generator, from which Keras seeds its initializers, and NumPy's.

    `keras.utils.set_random_seed` would also clear TensorFlow's kernel cache, so that each test
    would optimize every shared graph again.
    """
    random.seed(0)
    np.random.seed(0)
