"""Primitives shared by all stages: arrays, text, Unicode tables and regexes."""
