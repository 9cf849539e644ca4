# A variational autoencoder of 700 blood cells. For raw counts, add --train pbmc_counts.h5ad --log1p.
#
# Data: scanpy.datasets.pbmc68k_reduced().write_h5ad("pbmc.h5ad"), a subsample of 10x Genomics' "Fresh 68k PBMCs"
# (Zheng et al., Nature Communications 8:14049, 2017; CC BY 4.0).
train: pbmc.h5ad
split: every-nth
test-fraction: 0.2
valid-fraction: 0.1

task: autoencode
model: vae
model-option: {hidden: 64, latent: 10, dropout: 0.2, reconstruction-weight: 0.5}

epochs: 100
global-batch: 64
weight-decay: 0.1
monitor: mse
patience: 15
checkpoint-every: 10epochs
log-every: 100
