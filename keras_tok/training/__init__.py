"""Learns vocabularies from text, and extends existing ones."""
