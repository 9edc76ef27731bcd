"""Base classes and helpers that several preprocessors share."""
