# Whether reads, writes and large transfers work, in a few seconds. It destroys data.
version: 1
name: smoke
target:
  device: emu
workloads:
  - name: small-writes
    rw: randwrite
    size: 32m
    number_ios: 8192
    verify: true
  - name: large-mixed
    rw: rw
    bs: 1m
    iodepth: 4
    size: 32m
    number_ios: 128
    verify: true
  - name: reads
    rw: randread
    size: 32m
    runtime: 1s
    prepare: fill
    matrix:
      iodepth: [1, 32]
