# Our driver against the kernel's, in random reads. It needs --bind, and only reads.
version: 1
name: engines
repeat: 5
matrix:
  engine: [native, fio, io_uring, io_uring_polled, libaio, psync]
  iodepth: [1, 32]
workloads:
  - name: random-read
    rw: randread
    ramp_time: 500ms
    runtime: 2s
