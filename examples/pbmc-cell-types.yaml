# The type of each of 700 blood cells. For raw counts, add --train pbmc_counts.h5ad --log1p.
#
# So few cells make a poor validation set. The settings did best over four random validation splits of the training
# cells, and this trains on all of those.
#
# Data: as in pbmc-vae.yaml.
train: pbmc.h5ad
label: bulk_labels
split: every-nth
test-fraction: 0.2

model-option: {hidden: 256, dropout: 0.7}
normalize: none

epochs: 40
global-batch: 32
weight-decay: 0.5
schedule: cosine
metrics: [accuracy, f1_macro]
log-every: 100
