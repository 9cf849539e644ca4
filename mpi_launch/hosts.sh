#!/usr/bin/env bash
# Trains on several hosts that ssh reaches with no password. Copy it, change the lines marked EDIT, and run it; its
# arguments go to train. The program and the data must be at the same paths on all hosts, the output only on the first.
set -euo pipefail

train=${TRAIN:-$(command -v train || echo "$PWD/build/train")} # EDIT: the program
hostfile=${HOSTFILE:-hostfile} # EDIT: a host on each line, with its ranks as slots; see hostfile.example

# After a stall, mpirun would wait for a host that is cut off. Told thrice to end, it does not. This shell becomes mpirun.
end_after_a_stall() {
  trap '' USR1 INT TERM
  while IFS= read -r line; do
    printf '%s\n' "$line"
    if [[ $line == 'error: stall:'* ]]; then for pause in 3 0.1 0.1; do sleep $pause && kill $$; done 2>/dev/null & fi
  done
}

# One rank for each slot. Unbound, each takes its share of its host's cores.
exec mpirun --hostfile "$hostfile" --bind-to none "$train" "$@" 2> >(end_after_a_stall >&2)
