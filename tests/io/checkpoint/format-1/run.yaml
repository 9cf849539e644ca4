# step-00000006 is this run after --max-steps 6 on three ranks, in checkpoint format 1. The two weights files are from
# an unbroken run of 12 updates. Every later version must resume the one and reach the others, so never rewrite them.
precision: fp64
model-option: {hidden: 2}
global-batch: 60
batch-size: 10
valid-fraction: 0.1
eval-every: 3
log-every: 2
ema-decay: 0.9
ema-after: 2
ema-every: 2
shard-size: 4KB
