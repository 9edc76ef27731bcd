"""Normalization steps, each a function from `Text` to `Text`."""
