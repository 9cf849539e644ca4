# The film that each user rates next.
#
# Data: the 100K snapshot of MovieTweetings, by S. Dooms, T. De Pessemier and L. Martens (CrowdRec at RecSys 2013; MIT
# licence), less users and films with under five ratings. Save it as CSV with the columns `user`, `item` and `timestamp`.
train: movietweetings.csv

task: next-item
model-option: {layers: 1, width: 64, heads: 2, dropout: 0.3}
max-length: 20

epochs: 12
global-batch: 128
lr: 0.003
weight-decay: 0.1
schedule: cosine
warmup: 0.05
monitor: ndcg@10
log-every: 100
