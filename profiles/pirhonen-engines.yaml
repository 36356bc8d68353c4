# Pirhonen's Figures 5.4 to 5.8: engines by throughput, over time and by latency. It destroys data.
# The kernel's engines are untuned, as in his Listing 5.1. SPDK runs if VROOM_SPDK_PLUGIN is set.
version: 1
name: pirhonen-engines
matrix:
  engine: [native, fio, spdk, io_uring_untuned, libaio_untuned, psync]
workloads:
  - {name: read-depth-1, rw: randread, iodepth: 1, runtime: 900s, prepare: fill}
  - {name: write-depth-1, rw: randwrite, iodepth: 1, runtime: 900s, prepare: purge}
  - {name: read-4x32, rw: randread, numjobs: 4, runtime: 60s, prepare: fill}
  # Over 900 s, a full write cache hides the differences.
  - {name: write-4x32-60s, rw: randwrite, numjobs: 4, runtime: 60s, prepare: purge}
  - {name: write-4x32, rw: randwrite, numjobs: 4, runtime: 900s, prepare: purge}
x-tail: &tail
  x: percentile
  note: In the thesis, psync and io_uring are about 10 µs above vroom and SPDK, and libaio 20 µs.
figures:
  - title: "Pirhonen, Figure 5.4: throughput at depth 1"
    workloads: [read-depth-1, write-depth-1]
    reference:
      - {name: "Thesis: read, vroom", y: 14.4k}
      - {name: "Thesis: read, SPDK", y: 14.5k}
      - {name: "Thesis: write, vroom", y: 126k}
      - {name: "Thesis: write, SPDK", y: 128k}
      - {name: "Thesis: write, io_uring and psync", y: 60k}
  - title: "Pirhonen, Figure 5.5: throughput with 4 threads at depth 32, over 60 s"
    workloads: [read-4x32, write-4x32-60s]
    reference:
      - {name: "Thesis: read, vroom, and the others within 1%", y: 444k}
      - {name: "Thesis: every engine writes more than", y: 550k}
  - title: "Pirhonen, Figure 5.6: writes over time"
    workloads: write-4x32
    x: seconds
    reference:
      - {name: "Thesis: peak of vroom and SPDK", y: 800k}
      - {name: "Thesis: peak of io_uring", y: 570k}
      - {name: "Thesis: peak of libaio", y: 500k}
      - {name: "Thesis: all, with a full cache", y: 200k}
  - {<<: *tail, title: "Pirhonen, Figure 5.7a: tail latency of reads", workloads: read-depth-1}
  - {<<: *tail, title: "Pirhonen, Figure 5.7b: tail latency of writes", workloads: write-depth-1}
  - title: "Pirhonen, Figure 5.8: mean latency"
    workloads: [read-depth-1, write-depth-1]
    y: mean_latency
    reference:
      - {name: "Thesis: io_uring's excess over vroom", y: 9us}
      - {name: "Thesis: psync's excess", y: 8us}
    note: In the thesis, libaio is another 13 µs behind io_uring for reads, and 7 µs for writes.
