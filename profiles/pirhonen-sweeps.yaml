# Pirhonen's Figures 5.1 to 5.3: throughput over time, by threads and by depth. It destroys data.
version: 1
name: pirhonen-sweeps
workloads:
  # Figure 5.1
  - {name: write-over-time, rw: randwrite, numjobs: 4, runtime: 900s, prepare: purge}
  - {name: read-over-time, rw: randread, numjobs: 4, runtime: 900s, prepare: fill}
  - name: read-by-threads # Figure 5.2
    rw: randread
    runtime: 60s
    prepare: fill
    matrix:
      iodepth: [1, 32]
      numjobs: [1, 2, 4, 8, 16, 32, 64]
  - name: read-by-depth # Figure 5.3
    rw: randread
    runtime: 60s
    prepare: fill
    matrix:
      iodepth: [1, 2, 4, 8, 16, 32, 64, 128, 256]
