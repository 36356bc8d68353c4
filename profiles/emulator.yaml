# The built-in controller, with the latency of a fast drive. It needs no root.
version: 1
name: emulator
target:
  device: emu,size=1g,latency=80us
