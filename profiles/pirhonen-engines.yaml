# Pirhonen's Figures 5.4 to 5.8: engines by throughput, over time and by latency. It destroys data.
# The thesis also has SPDK, whose place our fio engine takes here.
version: 1
name: pirhonen-engines
matrix:
  engine: [native, fio, io_uring, libaio, psync]
workloads:
  # Figures 5.4, 5.7 and 5.8
  - {name: read-depth-1, rw: randread, iodepth: 1, runtime: 900s, prepare: fill}
  - {name: write-depth-1, rw: randwrite, iodepth: 1, runtime: 900s, prepare: purge}
  # Figures 5.5 and 5.6. The first minute of the writes is Figure 5.5's.
  - {name: read-4x32, rw: randread, numjobs: 4, runtime: 60s, prepare: fill}
  - {name: write-4x32, rw: randwrite, numjobs: 4, runtime: 900s, prepare: purge}
