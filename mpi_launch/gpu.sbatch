#!/usr/bin/env bash
# Trains on GPU nodes: sbatch gpu.sbatch [options of train]. Copy it and change the lines marked EDIT.
#SBATCH --job-name=lockstep
#SBATCH --nodes=2           # EDIT
#SBATCH --ntasks-per-node=4 # EDIT: one rank for each GPU
#SBATCH --gpus-per-node=4   # EDIT: the same number
#SBATCH --cpus-per-task=8   # EDIT: the node's cores over its GPUs
#SBATCH --time=01:00:00     # EDIT
set -euo pipefail

train=${TRAIN:-$(command -v train || echo "$PWD/build/train")} # EDIT: the program; load any modules above

# Each rank sees all its node's GPUs and takes the one of its local rank. --gpus-per-task works too, but it can hide
# the GPUs from each other, and NCCL then loses its direct paths between them.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores --wait=60 "$train" --device cuda "$@"
