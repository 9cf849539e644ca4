# Fashion-MNIST (Han Xiao, Kashif Rasul and Roland Vollgraf, Zalando Research; MIT licence), from Debian's
# dataset-fashion-mnist package. `make run` trains this. The labels are found beside the images.
train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
test: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
valid-fraction: 0.05

model: cnn
model-option:
  channels: [32, 64]
  hidden: 128
  dropout: 0.25

epochs: 5
global-batch: 64
lr: 0.003
weight-decay: 0.05
label-smoothing: 0.1
schedule: linear
warmup: 0.05
monitor: accuracy
log-every: 200
