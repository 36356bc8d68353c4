# Figures 7, 8 and 12 of Malka et al.: forwarding full frames in each of their seven modes.
# Two real cards need traffic from another machine: give --device for each. They have no ring IOMMU.
version: 1
name: malka-modes
target:
  device: ["emu-nic,frame=1500", "emu-nic,frame=1500"]
  page_size: 4k
repeat: 3
x-forward: &forward {net: fwd, runtime: 1s, batch: 200}
workloads:
  - {<<: *forward, name: static}
  - {<<: *forward, name: riommu, matrix: {protection: [ring]}}
  - <<: *forward
    name: riommu-
    device: ["emu-nic,frame=1500,iommu=ring_noncoherent", "emu-nic,frame=1500"]
    matrix: {protection: [ring]}
  - {<<: *forward, name: defer+, protection: deferred}
  - {<<: *forward, name: defer, protection: deferred_linear}
  - {<<: *forward, name: strict+, protection: strict}
  - {<<: *forward, name: strict, protection: strict_linear}
figures:
  - title: "Malka et al., Figure 7: cycles for one packet"
    y: cycles
    reference:
      - {name: "Paper: none", y: 1816}
      - {name: "Paper: defer+", y: 5750}
      - {name: "Paper: defer", y: 8592}
      - {name: "Paper: strict+", y: 9404}
      - {name: "Paper: strict", y: 17050}
    note: The paper's are 1,816 and twice the sums of its Table 1. On the emulator, static has no IOMMU.
  - title: "Malka et al., Figure 8: throughput against cycles"
    x: cycles
    y: gbps
    reference:
      name: "Paper: its model, at 3.1 GHz"
      points: [[1816, 20.48], [2500, 14.88], [3500, 10.63], [5750, 6.47], [8592, 4.33], [9404, 3.96], [17050, 2.18]]
  - title: "Malka et al., Figure 12: throughput of a stream"
    y: share
    reference:
      - {name: "Paper: none", y: 100}
      - {name: "Paper: riommu", y: 77}
      - {name: "Paper: riommu-", y: 52}
      - {name: "Paper: defer+", y: 30}
      - {name: "Paper: defer", y: 20.3}
      - {name: "Paper: strict+", y: 18}
      - {name: "Paper: strict", y: 10.2}
    note: >-
      The paper's are from Table 2, for Netperf on the Mellanox card. Our forwarder has no TCP/IP to
      dilute the cost of mapping; `vroomctl protection emu-nic` explains any change of order.
