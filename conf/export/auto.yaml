# Whole utterances, in the run's own scheme.
name: null
per_channel: null
streaming: false
chunk_frames: null
