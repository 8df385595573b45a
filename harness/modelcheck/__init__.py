"""Trains a small GPT on a backend and on eager, and compares the two."""
