# Würth's Figure 5.5: many drives at once, with and without the IOMMU. It destroys data.
# The thesis has eight; give --device for each, and use --bind.
version: 1
name: wuerth-drives
target:
  page_size: 2m
prepare: fill
matrix:
  backend: [phys, vfio, iommufd]
workloads:
  - {name: 1x1, rw: randread, iodepth: 1, buffer_size: 1g, runtime: 60s}
  - {name: 4x32, rw: randread, numjobs: 4, buffer_size: 256m, runtime: 60s}
  - {name: 16x128, rw: randread, numjobs: 16, iodepth: 128, buffer_size: 64m, runtime: 60s}
x-level: &level {note: "In the thesis, the IOMMU makes no significant difference."}
figures:
  - {<<: *level, title: "Würth, Figure 5.5a: one thread at depth 1", workloads: 1x1}
  - {<<: *level, title: "Würth, Figure 5.5b: 4 threads at depth 32", workloads: 4x32}
  - {<<: *level, title: "Würth, Figure 5.5c: 16 threads at depth 128", workloads: 16x128}
