#!/usr/bin/env bash
# Functions for the scripts that compare two ways of doing I/O. Source it, and set `device`.

with_fio() {
    LD_PRELOAD=${preload-} fio --name=bench --rw=randread --size=1g --time_based --runtime=2 --minimal "$@" 2>/dev/null |
        awk -F';' 'NF > 8 { print $8 }'
}

with_bench() {
    vroomctl bench "${device:?}" --runtime 2 "$@" | awk '/^Read:/ { gsub(",", ""); print $2 }'
}

median() {
    sort -n | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'
}

# The first string or number under this key, in the JSON of vroomctl.
json_value() {
    sed -nE 's/.*"'"$1"'": *"?([^",]+).*/\1/p' | sed -n 1p
}

# compare TITLE OURS THEIRS [UNIT], where OURS and THEIRS are commands that print a rate.
compare() {
    local ours theirs first=() second=()
    read -ra ours <<<"$2"
    read -ra theirs <<<"$3"
    for _ in 1 2 3 4 5; do
        first+=("$("${ours[@]}")")
        second+=("$("${theirs[@]}")")
        ((first[-1] > 0 && second[-1] > 0)) || { echo "$1: a run gave no figure" >&2 && return 1; }
    done
    awk -v title="$1" -v unit="${4:-IOPS}" \
        -v ours="$(printf '%s\n' "${first[@]}" | median)" -v theirs="$(printf '%s\n' "${second[@]}" | median)" \
        'BEGIN { printf "%s: %d against %d %s, ratio %.2f\n", title, ours, theirs, unit, ours / theirs }'
}

# rate MIB FORMAT COMMAND... prints MiB for each of the seconds that TIMEFORMAT's FORMAT adds up to.
rate() {
    local TIMEFORMAT=$2
    { time "${@:3}" &>/dev/null; } 2>&1 | awk -v mib="$1" '{ print int(mib / ($1 + $2)) }' ||
        { echo "this failed: ${*:3}" >&2 && return 1; }
}
