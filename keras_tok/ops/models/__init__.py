"""The models, which encode words to token ids."""
