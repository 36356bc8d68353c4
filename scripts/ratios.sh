#!/usr/bin/env bash
# Functions for the scripts that compare two ways of doing I/O. Source it, and set `device`.

with_fio() {
    LD_PRELOAD=${preload-} fio --name=bench --rw=randread --size=1g --time_based --runtime=2 --minimal "$@" 2>/dev/null |
        awk -F';' 'NF > 8 { print $8 }'
}

with_bench() {
    vroomctl bench "${device:?}" --runtime 2 "$@" | awk '/^(Read|Write):/ { gsub(",", ""); print $2 }'
}

median() {
    sort -n | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'
}

median_of() {
    printf '%s\n' "$@" | median
}

# The first string or number under this key, in the JSON of vroomctl.
json_value() {
    sed -nE 's/.*"'"$1"'": *"?([^",]+).*/\1/p' | sed -n 1p
}

# compare TITLE OURS THEIRS [UNIT], where OURS and THEIRS are commands that print a rate. The ratio
# is taken within each of five rounds, because a shared machine's speed drifts between them.
compare() {
    local ours theirs first=() second=() ratios=()
    read -ra ours <<<"$2"
    read -ra theirs <<<"$3"
    for _ in 1 2 3 4 5; do
        first+=("$("${ours[@]}")")
        second+=("$("${theirs[@]}")")
        ((first[-1] > 0 && second[-1] > 0)) || { echo "$1: a run gave no figure" >&2 && return 1; }
        ratios+=("$(awk "BEGIN { printf \"%.2f\", ${first[-1]} / ${second[-1]} }")")
    done
    echo "$1: $(median_of "${first[@]}") against $(median_of "${second[@]}") ${4:-IOPS}," \
        "ratio $(median_of "${ratios[@]}") (rounds: ${ratios[*]})"
}

# rate MIB FORMAT COMMAND... times COMMAND, and prints MIB divided by its seconds. FORMAT is a
# TIMEFORMAT with one or two times to add up, such as '%R' or '%U %S'.
rate() {
    local TIMEFORMAT=$2
    { time "${@:3}" &>/dev/null; } 2>&1 | awk -v mib="$1" '{ print int(mib / ($1 + $2)) }' ||
        { echo "this failed: ${*:3}" >&2 && return 1; }
}
