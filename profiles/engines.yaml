# Our driver against the kernel's, and its backends against each other. It only reads. Use --bind.
version: 1
name: engines
repeat: 5
x-reads: &reads {rw: randread, ramp_time: 500ms, runtime: 2s}
workloads:
  - <<: *reads
    name: engines
    matrix:
      engine: [native, fio, io_uring, io_uring_polled, libaio, psync]
      iodepth: [1, 32]
  - <<: *reads
    name: backends
    page_size: 2m
    matrix:
      backend: [phys, vfio, iommufd]
  # Only binding reserves hugepages.
  - {<<: *reads, name: unbound, matrix: {backend: [kernel]}}
