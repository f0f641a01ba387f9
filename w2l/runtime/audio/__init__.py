"""From a file or a pipe to samples, and from samples to features."""
