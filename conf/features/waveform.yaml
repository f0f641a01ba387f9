# The samples themselves, at mean 0 and deviation 1, for a model such as wav2vec2.
# Its frames take their length from the model's stride.
defaults: [log_mel, _self_]

waveform: true
normalise: utterance
