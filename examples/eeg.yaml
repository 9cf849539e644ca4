# Whether a person watches a pattern flicker at 20 or at 30 Hz. Blocks 0 to 2 train, 3 validates, and 4 and 5 test.
#
# Data: the SSVEP recordings of muse-lsl, by Hubert Banville, Alexandre Barachant and its other authors (BSD 3-Clause),
# cut into the 3 s after each stimulus. Save them as HDF5 with `x` (trials, channels, time), `y` and `block`.
train: eeg_ssvep.h5
split: group:block
test-fraction: 0.33
valid-fraction: 0.17
normalize: per-sample

model: eegnet
model-option: {pool: 32}
sync-batch-norm: true

epochs: 30
global-batch: 16
lr: 0.01
schedule: cosine
log-every: 30
