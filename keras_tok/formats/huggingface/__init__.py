"""Readers and writers for the tokenizer files of Hugging Face models."""
