version: 1
name: released
target:
  device: emu,file=image.img,latency=20ms
repeat: 3
max_repeat: 3
features: {write_cache: off}
x-short: &short {iodepth: 2, number_ios: 4}
workloads:
  - <<: *short
    name: reads
    matrix: {bs: [4k, 16k]}
    expect: {min_iops: 1, min_bandwidth: 4k, max_p99: 10s, max_regression: 50%}
  - {<<: *short, name: through-fio, engine: fio}
  - {<<: *short, name: paced, rate_iops: 20, expect: {max_p99_regression: 50%}}
  - {<<: *short, name: two-drives, device: ['emu,latency=20ms', 'emu,serial=B,latency=20ms']}
