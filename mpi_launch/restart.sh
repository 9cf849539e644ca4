#!/usr/bin/env bash
# Starts a job again after a crash, a few times at most. So that it resumes, the job must name its --output, and
# have no --resume but auto:
#
#   restart.sh mpirun -np 8 ./train --output runs/mine
set -uo pipefail

most_restarts=${MOST_RESTARTS:-3} # EDIT
pause=${PAUSE:-10}                # EDIT: seconds between tries

trap 'exit 130' INT # mpirun turns Ctrl-C into an exit code that looks like a crash.
for ((restarts = 0; ; restarts++)); do
  "$@"
  status=$?
  # Done; bad input, which another try will not mend; or asked to leave.
  case $status in 0 | 2 | 75) exit "$status" ;; esac
  if ((restarts >= most_restarts)); then
    echo "restart.sh: exit code $status; giving up after $restarts restarts" >&2
    exit "$status"
  fi
  echo "restart.sh: exit code $status; starting again in $pause s" >&2
  sleep "$pause"
done
