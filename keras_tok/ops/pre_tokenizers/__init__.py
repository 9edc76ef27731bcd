"""Splits text into the words that a model encodes independently."""
