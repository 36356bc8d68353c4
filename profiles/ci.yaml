# A regression gate of about five minutes. It destroys the first GiB.
version: 1
name: ci
target:
  device: emu,latency=80us
repeat: 5
prepare: fill
x-common: &common
  size: 1g
  ramp_time: 2s
  runtime: 10s
  expect:
    max_regression: 5%
    max_p99_regression: 25%
workloads:
  - <<: *common
    name: random-read
    rw: randread
    matrix:
      iodepth: [1, 32]
  - <<: *common
    name: random-write
    rw: randwrite
  - <<: *common
    name: sequential-read
    rw: read
    bs: 128k
    iodepth: 8
