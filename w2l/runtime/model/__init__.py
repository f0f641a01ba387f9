"""The model file: its metadata, and its network in LiteRT."""
