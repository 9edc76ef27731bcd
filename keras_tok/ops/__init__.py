"""Tensor functions with no Keras in them."""
