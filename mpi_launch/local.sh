#!/usr/bin/env bash
# Trains on this machine. Copy it, change the lines marked EDIT, and run it; its arguments go to train.
set -euo pipefail

train=${TRAIN:-$(command -v train || echo "$PWD/build/train")} # EDIT: the program
ranks=${RANKS:-2} # EDIT: one for each GPU, or up to one for each core

# Left to itself, mpirun binds each of one or two ranks to a single core. It must be told before train
# starts, so the cores are counted here, by lscpu.
cores=$(lscpu --parse=socket,core | grep -v '^#' | sort -u | wc -l)
# In a Slurm allocation it would count the tasks as slots, and not the cores.
if [[ -z ${SLURM_JOB_ID:-} ]] && ((cores >= ranks && cores <= $(nproc))); then
  placement=(--map-by "slot:PE=$((cores / ranks))")
else
  placement=(--oversubscribe --bind-to none)
fi
exec mpirun -np "$ranks" "${placement[@]}" "$train" "$@"
