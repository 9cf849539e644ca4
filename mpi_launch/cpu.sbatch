#!/usr/bin/env bash
# Trains on CPU nodes: sbatch cpu.sbatch [options of train]. Copy it and change the lines marked EDIT.
#SBATCH --job-name=lockstep
#SBATCH --nodes=2           # EDIT
#SBATCH --ntasks-per-node=2 # EDIT: ranks on a node; times the next line, its cores
#SBATCH --cpus-per-task=2   # EDIT: threads of a rank
#SBATCH --time=01:00:00     # EDIT
#SBATCH --hint=nomultithread
set -euo pipefail

train=${TRAIN:-$(command -v train || echo "$PWD/build/train")} # EDIT: the program; load any modules above

# Some Slurm releases do not pass --cpus-per-task on to srun. --wait ends the rest if one rank dies.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores --wait=60 \
  "$train" --device cpu --threads "$SLURM_CPUS_PER_TASK" "$@"
