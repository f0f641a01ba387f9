# NVIDIA's log-mel features, as Parakeet hears them.
defaults: [librosa_mel, _self_]

window_ms: 25
mel_bands: 80
floor: 5.960464477539063e-08
decibels: false
top_db: null
normalise: utterance_by_feature
emphasis: 0.97
style: nemo
