# Whole utterances; int8 convolutions and dense layers, and float between them.
name: w8a8
per_channel: true
streaming: false
chunk_frames: null
