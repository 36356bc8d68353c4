# Würth's Figures 5.8 and 5.9: the size of the IOTLB, from the latency of writes. It destroys data.
# For a real drive, give --device and use --bind.
version: 1
name: wuerth-iotlb
target:
  device: emu,data=none,iotlb=64
workloads:
  - {name: emptied, rw: randwrite, iodepth: 1, number_ios: 65536, prepare: purge}
x-writes: &writes {write: true, samples: 65536}
iotlb:
  - {<<: *writes, page_size: 4k}
  - {<<: *writes, page_size: 2m}
  - {<<: *writes, page_size: 1g}
  - {<<: *writes, page_size: 2m, backend: phys}
figures:
  - title: "Würth, Figures 5.8 and 5.9: the smallest write over a growing set of pages"
    x: pages
    reference:
      - {name: "Würth: AMD, 1 GiB", x: 32}
      - {name: "Würth: Intel, and AMD, 2 MiB", x: 64}
      - {name: "Würth: AMD, 4 KiB", x: 256}
    note: The upright lines are the sizes that he found. A miss cost about 250 ns on Intel, and 60 ns on AMD.
