"""Phrases, intents and wake words: a grammar becomes a graph of letters, and one search walks it."""
