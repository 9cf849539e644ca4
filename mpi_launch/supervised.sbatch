#!/usr/bin/env bash
# Goes on with the other nodes when one fails: sbatch supervised.sbatch [options of train]. Copy it and change the lines
# marked EDIT. Slurm still ends the job if it loses the first node, where this script runs, and then requeues it.
#SBATCH --job-name=lockstep
#SBATCH --nodes=2           # EDIT
#SBATCH --ntasks-per-node=2 # EDIT: on GPU nodes, take these lines from gpu.sbatch
#SBATCH --cpus-per-task=2   # EDIT
#SBATCH --time=04:00:00     # EDIT
#SBATCH --signal=B:USR1@300 # EDIT: seconds before the end; Slurm may be a minute early
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

train=${TRAIN:-$(command -v train || echo "$PWD/build/train")} # EDIT: the program; load any modules above
min_nodes=1                                                    # EDIT

exec "$train" supervise --min-nodes "$min_nodes" -- --output "runs/job-$SLURM_JOB_ID" "$@"
