"""Converts between the contents of a tokenizer.json and a tokenizer spec."""
