# As Arm's wav2letter: librosa's 13 MFCCs and two orders of deltas, normalised over the utterance.
defaults: [librosa_mel, _self_]

cepstra: 13
deltas: 2
normalise: utterance
