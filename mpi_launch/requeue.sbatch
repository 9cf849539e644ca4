#!/usr/bin/env bash
# Trains for longer than one job may last: sbatch requeue.sbatch [options of train]. Before each job's end the run
# saves, and the job goes back into the queue, until the run is done. Copy it and change the lines marked EDIT.
#SBATCH --job-name=lockstep
#SBATCH --nodes=2           # EDIT
#SBATCH --ntasks-per-node=2 # EDIT: on GPU nodes, take these lines from gpu.sbatch
#SBATCH --cpus-per-task=2   # EDIT
#SBATCH --time=04:00:00     # EDIT
#SBATCH --signal=B:USR1@300 # EDIT: seconds before the end; Slurm may be a minute early
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

train=${TRAIN:-$(command -v train || echo "$PWD/build/train")} # EDIT: the program; load any modules above
output=${OUTPUT:-runs/job-$SLURM_JOB_ID} # EDIT: the run's folder, unless --output is typed; not a YAML file's
most_starts=100 # EDIT
most_crashes=3 # EDIT

before=
for word in "$@"; do
  [[ $before != --output ]] || output=$word
  [[ $word != --output=* ]] || output=${word#*=}
  before=$word
done
# Whatever the first start resumed from, later ones go on from where it got to.
resume=()
saved=("$output"/checkpoints/step-*)
if ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ -e ${saved[0]} ]]; then resume=(--resume auto); fi

# B: sends the signal to this shell, which passes it on. That works with mpirun or a plain train in place of srun, too.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores --wait=60 \
  "$train" "$@" --output="$output" "${resume[@]}" &
launcher=$!
trap 'kill -USR1 "$launcher"' USR1
while kill -0 "$launcher" 2>/dev/null; do wait "$launcher"; done # A signal ends a wait early.
wait "$launcher"
status=$?

case $status in
  0 | 2) exit "$status" ;; # Done; or bad input, which another try will not mend.
  75) ;;
  *)
    crashes=$output/crashes-$SLURM_JOB_ID
    mkdir -p -- "$output" && echo "$(date -Is) exit code $status" >>"$crashes" || exit "$status"
    if (($(wc -l <"$crashes") > most_crashes)); then
      echo "giving up after more than $most_crashes crashes" >&2
      exit "$status"
    fi
    ;;
esac
if ((${SLURM_RESTART_COUNT:-0} + 1 >= most_starts)); then
  echo "giving up after $most_starts starts" >&2
  exit "$status"
fi
# One task of an array has the array's own id, which would requeue them all.
job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_JOB_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
scontrol requeue "$job"
