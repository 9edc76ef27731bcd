"""The tokenizer layers."""
