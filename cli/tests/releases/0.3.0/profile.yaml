version: 1
name: released
description: Every kind of case that vroom 0.3.0 can record
target:
  device: emu,file=image.img,latency=20ms
repeat: 3
max_repeat: 3
features: {write_cache: off}
x-short: &short {iodepth: 2, number_ios: 4, offset: 32k}
workloads:
  - <<: *short
    name: reads
    prepare: fill
    expect: {min_iops: 1, read: {max_p99: 10s}, total: {min_iops: 1}, max_regression: 50%}
  - {<<: *short, name: through-fio, engine: fio}
  - {<<: *short, name: half, rate_of: reads, rate_share: 50%}
  - {<<: *short, name: two-drives, device: ['emu,latency=20ms', 'emu,serial=B,latency=20ms']}
  - <<: *short
    name: beside
    jobs:
      - {name: reader, rw: randread}
      - {name: writer, rw: randwrite, bssplit: 4k/70:8k/30, fsync: 2}
  - {name: cards, net: gen, packets: 100, device: [emu-nic, emu-nic]}
figures:
  - {title: Reads, workloads: reads, x: percentile, reference: {name: Limit, y: 10s}}
