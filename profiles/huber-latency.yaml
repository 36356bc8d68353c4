# Huber's Figures 6.4 to 6.6: the latency of frames at three rates, with and without an IOMMU.
# The rates are a hundredth of his, whose two ports had 10 Gbit/s. For two real cards, with a cable
# or a forwarder between them, give --device for each, and use --bind.
version: 1
name: huber-latency
workloads:
  - name: generate
    net: gen
    page_size: 2m
    runtime: 10s
    matrix:
      device: [[emu-nic, emu-nic], ["emu-nic,iotlb=64", emu-nic]]
      backend: [auto, phys]
      rate: [10k, 100k, 200k]
x-light: &light
  x: latency
  reference: {name: "Huber: at most", points: [[10us, 1e-6]]}
figures:
  - {<<: *light, title: "Huber, Figure 6.4: latency at 10,000 frames a second (his: 1 million)", except: [rate=100000, rate=200000]}
  - {<<: *light, title: "Huber, Figure 6.5: latency at 100,000 frames a second (his: 10 million)", except: [rate=10000, rate=200000]}
  - title: "Huber, Figure 6.6: latency at 200,000 frames a second (his: 20 million)"
    except: [rate=10000, rate=100000]
    x: latency
    reference: {name: Huber, points: [[10us, 1e-4]]}
