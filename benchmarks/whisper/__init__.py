"""openai/whisper-tiny, in an environment of its own."""
