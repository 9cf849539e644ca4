#!/usr/bin/env bash
# Trains on several hosts that ssh reaches with no password. Copy it, change the lines marked EDIT, and run it; its
# arguments go to train. The program and the data must be at the same paths on all hosts, the output only on the first.
set -euo pipefail

train=${TRAIN:-$PWD/build/train} # EDIT: the program
hostfile=${HOSTFILE:-hostfile}   # EDIT: a host on each line, with its ranks as slots; see hostfile.example

# One rank for each slot. Unbound, each takes its share of its host's cores.
exec mpirun --hostfile "$hostfile" --bind-to none "$train" "$@"
