# The float model from before quantization, to compare with. Every command runs it.
name: float
per_channel: null
streaming: false
chunk_frames: null
