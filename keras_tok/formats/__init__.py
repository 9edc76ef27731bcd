"""Readers and writers that convert between tokenizer files and tokenizer specs."""
