#!/bin/bash
# page_faults.sh: page faults and CPU time without and with the library of `run --align-2m`.
# Each figure is the median of five runs.
set -euo pipefail
cd "$(dirname "$0")/../.."
./dev build >&2
library=$(python3 -m tests.support.paths default libgpuvalet-align.so)
program=$(python3 -m tests.support.paths default page-faults)

medians() {
    local runs column
    runs=$(for _ in 1 2 3 4 5; do LD_PRELOAD=$1 "$program" "$2" || exit; done) || exit
    for column in 1 2; do
        cut -d' ' -f"$column" <<<"$runs" | sort -n | sed -n 3p
    done | xargs printf '%10s'
}

echo "Transparent huge pages: $(cat /sys/kernel/mm/transparent_hugepage/enabled)"
printf '%-8s%20s%20s\n%-8s%10s%10s%10s%10s\n' '' plain --align-2m '' faults 'CPU ms' faults 'CPU ms'
for workload in one many growing reused; do
    plain=$(medians '' "$workload")
    aligned=$(medians "$library" "$workload")
    printf '%-8s%s%s\n' "$workload" "$plain" "$aligned"
done
