#!/usr/bin/env bash
# Measures scaling up to the whole allocation: sbatch scaling.sbatch [options of scaling.py] [-- options of train].
# Copy it and change the lines marked EDIT.
#SBATCH --job-name=lockstep-scaling
#SBATCH --nodes=2           # EDIT
#SBATCH --ntasks-per-node=2 # EDIT
#SBATCH --cpus-per-task=1   # EDIT
#SBATCH --time=00:30:00     # EDIT
#SBATCH --hint=nomultithread
set -euo pipefail

train=${TRAIN:-$(command -v train || echo "$PWD/build/train")} # EDIT: the program; load any modules above
installed=$(dirname "$train")/../share/lockstep/benchmarks/scaling.py
script=${SCALING:-$([[ -f $installed ]] && echo "$installed" || echo benchmarks/scaling.py)} # EDIT

python3 "$script" --train "$train" "$@"
