# Huber's Figures 5.1, 5.2 and 5.4: forwarding with 4 KiB pages, as the working set outgrows the IOTLB.
# Two real cards need traffic from another machine: give --device for each.
version: 1
name: huber-pages
target:
  device: ["emu-nic,iotlb=64", emu-nic]
x-forward: &forward {net: fwd, runtime: 2s}
workloads:
  - {<<: *forward, name: batches, matrix: {page_size: [4k, 2m], batch: [1, 2, 4, 8, 16, 32, 64, 128, 256]}}
  - <<: *forward
    name: at-a-rate
    device: ["emu-nic,iotlb=64,rate=500k", "emu-nic,rate=500k"]
    page_size: 4k
    matrix: {buffer_bytes: [2048, 4096]}
  - <<: *forward # Table 5.1. As there, the forwarder is faster than its frames come.
    name: 4k-pages
    device: &bursts ["emu-nic,iotlb=64,burst=32", "emu-nic,burst=32,seed=1"]
    page_size: 4k
    matrix: {ring: [128, 256, 512], buffer_bytes: [256, 512, 1024, 2048, 4096]}
  - {<<: *forward, name: 2m-pages, device: *bursts, page_size: 2m, matrix: {buffer_bytes: [256, 4096]}}
figures:
  - title: "Huber, Figure 5.1: what 4 KiB pages cost"
    workloads: batches
    x: batch
    reference:
      - {name: "Huber: the limit of PCIe", y: 21.5m}
      - {name: "Huber: 4 KiB, 2.4 GHz", points: [[32, 8.14m]]}
    note: At 1.6 GHz, Huber lost up to 75%.
  - title: "Huber, Figure 5.2: the effective batch size, at this CPU's frequency"
    workloads: at-a-rate
    y: batch
    reference: {name: "Huber: while bound by the CPU", y: 32}
    note: His was bound up to 1.2 GHz with buffers of 2,048 bytes, and up to 2 GHz with 4,096.
  - title: "Huber, Figure 5.4: throughput against the working set"
    workloads: 4k-pages
    x: working_set
    reference:
      - name: "Huber: Table 5.1"
        points: [[28, 20.82m], [44, 21.02m], [52, 20.86m], [80, 21.18m], [84, 14.40m], [100, 12.40m],
          [152, 10.04m], [164, 9.70m], [196, 9.02m], [296, 8.66m], [324, 8.44m], [388, 7.94m],
          [584, 8.14m], [644, 7.94m], [1160, 7.92m]]
  - title: "The misses behind Figure 5.4"
    workloads: [4k-pages, 2m-pages]
    x: working_set
    y: misses
    reference:
      - {name: "Huber: 64 entries", x: 64}
      - {name: "Huber: throughput falls from 80 pages on", x: 80}
    note: Only the emulator counts misses.
