# A model of characters, with the settings that nanoGPT gives for a CPU.
#
# Data: "Tiny Shakespeare", compiled by Andrej Karpathy for char-rnn; the text is in the public domain.
train: shakespeare.txt
split: tail
valid-fraction: 0.1

task: language-model
model-option: {layers: 4, width: 128, heads: 4}
max-length: 64

max-steps: 2000
global-batch: 12
lr: 0.001
beta2: 0.99
weight-decay: 0.1
warmup: 100
schedule: cosine
eval-every: 500
checkpoint-every: 500
log-every: 100
