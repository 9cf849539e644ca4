# Which kind of splice junction lies at the centre of 60 letters of DNA.
#
# Data: UCI's Molecular Biology (Splice-junction Gene Sequences), doi:10.24432/C5M888, by G. Towell, M. Noordewier and
# J. Shavlik (CC BY 4.0). Save it as CSV with the columns `sequence` and `label`.
train: splice.csv
input: sequence
split: every-nth
test-fraction: 0.2
valid-fraction: 0.1

model: mlp
model-option: {hidden: 256, dropout: 0.5}
tokens: kmer:2

epochs: 30
global-batch: 64
weight-decay: 0.5
schedule: cosine
metrics: [accuracy, f1_macro, mcc]
log-every: 100
