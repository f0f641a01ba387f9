"""Phrases, intents and wake words: each becomes a graph of letters, which one search walks."""
