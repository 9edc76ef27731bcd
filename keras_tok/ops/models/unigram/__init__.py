"""The Unigram model."""
