# Your own speech: data=custom data.train=DATA [data.dev=DATA] [data.test=DATA]
root: null
train: null
dev: null
test: null
dev_share: 0.1
alphabet: " abcdefghijklmnopqrstuvwxyz'"
max_seconds: 40
max_clips: null
blank: null
transcripts: required
earlier: null
