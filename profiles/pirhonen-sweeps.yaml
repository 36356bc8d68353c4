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
      iodepth: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024]
figures:
  - title: "Pirhonen, Figure 5.1: reads and writes over time, with 4 threads at depth 32"
    workloads: [read-over-time, write-over-time]
    x: seconds
    reference:
      - {name: "Thesis: reads", y: 440k}
      - {name: "Thesis: writes at first", y: 800k}
      - {name: "Thesis: writes after 40 s", y: 200k}
  - title: "Pirhonen, Figure 5.2: reads against threads"
    workloads: read-by-threads
    x: numjobs
    reference: {name: "Thesis: the plateau at depth 32", points: [[8, 460k], [64, 460k]]}
  - title: "Pirhonen, Figure 5.3: reads against queue depth"
    workloads: read-by-depth
    x: iodepth
    reference: {name: "Thesis: the plateau", points: [[256, 480k], [1024, 480k]]}
