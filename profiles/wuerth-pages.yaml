# Würth's Figures 5.6 and 5.7: page sizes, with small and large buffers. It destroys data.
# iommufd and 1 GiB pages are added. Use --bind.
version: 1
name: wuerth-pages
matrix:
  backend: [phys, vfio, iommufd]
  page_size: [4k, 2m, 1g]
x-writes: &writes {rw: randwrite, runtime: 20s, prepare: purge}
x-threads: &threads {iodepth: 1, matrix: {numjobs: [1, 4, 16]}}
x-depths: &depths {matrix: {iodepth: [1, 4, 16]}}
workloads:
  # Figure 5.6
  - {<<: [*writes, *threads], name: threads-small-buffer}
  - {<<: [*writes, *threads], name: threads-2m-buffer, buffer_size: 2m}
  # Figure 5.7
  - {<<: [*writes, *depths], name: depth-small-buffer}
  - {<<: [*writes, *depths], name: depth-2m-buffer, buffer_size: 2m}
