# Würth's Figures 5.1 to 5.4: what the IOMMU costs with a 1 GiB buffer. It destroys data.
# The thesis has phys and vfio with 2 MiB pages; iommufd and 1 GiB pages are added. Use --bind.
version: 1
name: wuerth-backends
matrix:
  backend: [phys, vfio, iommufd]
  page_size: [2m, 1g]
x-one-job: &one-job {buffer_size: 1g, runtime: 60s}
x-four-jobs: &four-jobs {buffer_size: 256m, numjobs: 4, runtime: 60s}
workloads:
  # Figures 5.1 to 5.3
  - {<<: *one-job, name: read-depth-1, rw: randread, iodepth: 1, prepare: fill}
  - {<<: *four-jobs, name: read-4x32, rw: randread, prepare: fill}
  - {<<: *one-job, name: write-depth-1, rw: randwrite, iodepth: 1, prepare: purge}
  - {<<: *four-jobs, name: write-4x32, rw: randwrite, prepare: purge}
  - <<: *one-job # Figure 5.4
    name: write-by-depth
    rw: randwrite
    prepare: purge
    matrix:
      iodepth: [1, 2, 8, 32, 128]
x-tail: &tail {x: percentile, note: "In the thesis, the lines with and without the IOMMU overlap."}
x-level: &level {note: "In the thesis, throughput is the same with and without the IOMMU."}
figures:
  - {<<: *tail, title: "Würth, Figures 5.1a and 5.2a: tail latency of reads", workloads: read-depth-1}
  - {<<: *tail, title: "Würth, Figures 5.1b and 5.2b: tail latency of writes", workloads: write-depth-1}
  - {<<: *level, title: "Würth, Figure 5.3a: one thread at depth 1", workloads: [read-depth-1, write-depth-1]}
  - {<<: *level, title: "Würth, Figure 5.3b: 4 threads at depth 32", workloads: [read-4x32, write-4x32]}
  - title: "Würth, Figure 5.4: writes against queue depth"
    workloads: write-by-depth
    x: iodepth
    note: In the thesis, the IOMMU makes no difference on Intel, and is about 3% faster on AMD.
