"""Renders conversations with a model's Jinja template, and annotates the text for training."""
