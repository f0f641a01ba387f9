# power_to_db(melspectrogram(y=y, sr=16000, n_fft=512, hop_length=160)), with librosa's defaults.
sample_rate: 16000
window_ms: 32
hop_ms: 10
mel_bands: 128
cepstra: null
fft_size: 512
framing: centred
lowest_hz: 0
highest_share: 1
mel_scale: slaney
equal_area: true
floor: 1.0e-10
decibels: true
top_db: 80
deltas: 0
delta_width: 9
normalise: none
