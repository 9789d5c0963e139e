#!/usr/bin/env bash
# mpi_traffic.sh PROGRAM: the most state that a rank keeps, and the most that one sends in a step by
# Open MPI's own count. The columns are at least two spaces apart, since report.py reads them.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "ranks  state MB  sent MB"
for ranks in 1 2 3; do
  state=$(mpiexec -n $ranks --oversubscribe --mca pml_monitoring_enable 1 --mca pml_monitoring_enable_output 3 \
    --mca pml_monitoring_filename "$work/$ranks" "$1" | awk '$2 > most {most = $2} END {printf "%.1f", most / 1e6}')
  sent=$(awk '$1 == "E" && (bytes[FILENAME] += $4) > most {most = bytes[FILENAME]}
    END {printf "%.1f", most / 1e6}' "$work/$ranks".*.prof)
  printf '%5d  %8s  %7s\n' $ranks "$state" "$sent"
done
