# What each DMA protection mode costs, and the size of the IOTLB. It only reads.
version: 1
name: protection
target:
  device: emu,data=none,iotlb=64
  page_size: 4k
repeat: 3
iotlb: [4k]
matrix:
  protection: [static, strict, deferred, ring]
workloads:
  - {name: depth-1, rw: randread, iodepth: 1, runtime: 1s}
  - {name: depth-32, rw: randread, iodepth: 32, runtime: 1s}
