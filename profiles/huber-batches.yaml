# Huber's Figures 6.1 to 6.3: forwarding by batch size, with 2 MiB pages, with and without an IOMMU.
# Two real cards need traffic from another machine: give --device for each, and use --bind.
version: 1
name: huber-batches
workloads:
  - name: forward
    net: fwd
    page_size: 2m
    runtime: 2s
    matrix:
      device: [[emu-nic, emu-nic], ["emu-nic,iotlb=64", emu-nic]]
      backend: [auto, phys]
      batch: [1, 2, 4, 8, 16, 32, 64, 128, 256]
figures:
  - title: "Huber, Figures 6.1 to 6.3: forwarding capacity, at this CPU's frequency"
    x: batch
    reference: {name: "Huber: the limit of PCIe", y: 21.5m}
    note: His lines with and without the IOMMU overlap, at 1.6, 2.4 and 3.2 GHz.
