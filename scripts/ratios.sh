#!/usr/bin/env bash
# Functions for the scripts that compare two ways of doing I/O. Source it, and set `device`.

with_fio() {
    fio --name=bench --rw=randread --size=1g --time_based --runtime=2 --minimal "$@" 2>/dev/null | cut -d';' -f8
}

with_bench() {
    vroomctl bench "${device:?}" --runtime 2 "$@" | awk '/^Read:/ { gsub(",", ""); print $2 }'
}

median() {
    sort -n | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'
}

# compare TITLE OURS THEIRS, where the last two are commands that print IOPS.
compare() {
    local ours theirs first=() second=()
    read -ra ours <<<"$2"
    read -ra theirs <<<"$3"
    for _ in 1 2 3 4 5; do
        first+=("$("${ours[@]}")")
        second+=("$("${theirs[@]}")")
    done
    awk -v title="$1" -v ours="$(printf '%s\n' "${first[@]}" | median)" -v theirs="$(printf '%s\n' "${second[@]}" | median)" \
        'BEGIN { printf "%s: %d against %d IOPS, ratio %.2f\n", title, ours, theirs, ours / theirs }'
}
