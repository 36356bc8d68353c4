# Würth's Figures 5.6 and 5.7: page sizes, with small and large buffers. It destroys data.
# iommufd and 1 GiB pages are added. Use --bind.
version: 1
name: wuerth-pages
matrix:
  backend: [phys, vfio, iommufd]
  page_size: [4k, 2m, 1g]
x-writes: &writes {rw: randwrite, runtime: 20s, prepare: purge}
x-threads: &threads {iodepth: 1, matrix: {numjobs: [1, 2, 4, 8, 16]}}
x-depths: &depths {matrix: {iodepth: [1, 2, 4, 8, 16, 32]}}
workloads:
  # Figure 5.6
  - {<<: [*writes, *threads], name: threads-small-buffer}
  - {<<: [*writes, *threads], name: threads-2m-buffer, buffer_size: 2m}
  # Figure 5.7
  - {<<: [*writes, *depths], name: depth-small-buffer, buffer_size: 4k}
  - {<<: [*writes, *depths], name: depth-2m-buffer, buffer_size: 2m}
x-his-lines: &his-lines {except: [backend=iommufd, page_size=1g]}
x-ceiling: &ceiling
  x: iodepth
  reference: {name: "Thesis: the ceiling of PCIe 3.0 x4 (3.908 of 3.938 GB/s)", y: 890k}
figures:
  - <<: *his-lines
    title: "Würth, Figure 5.6a: writes against threads, with one 4 KiB buffer each"
    workloads: threads-small-buffer
    x: numjobs
    note: In the thesis, the lines overlap.
  - <<: *his-lines
    title: "Würth, Figure 5.6b: writes against threads, with one 2 MiB buffer each"
    workloads: threads-2m-buffer
    x: numjobs
    note: In the thesis, 4 KiB pages cost about 10%.
  - <<: [*his-lines, *ceiling]
    title: "Würth, Figure 5.7a: writes against queue depth, with one 4 KiB buffer"
    workloads: depth-small-buffer
  - <<: [*his-lines, *ceiling]
    title: "Würth, Figure 5.7b: writes against queue depth, with one 2 MiB buffer"
    workloads: depth-2m-buffer
    note: In the thesis, 4 KiB pages cost 10% at depth 4, and nothing from 16 on, where PCIe is the limit.
