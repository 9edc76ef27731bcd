"""Adapters for keras-hub's tasks. keras-hub is imported only when one is used."""
