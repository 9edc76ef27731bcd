"""Layers from text to the features of a task."""
