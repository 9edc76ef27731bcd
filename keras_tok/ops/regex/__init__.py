"""Runs the regexes of tokenizer files on RE2, with exact results and in linear time."""
