# VFIO with 2 MiB pages. Name the drive on the command line, or add `device:` below.
version: 1
name: vfio-2m
target:
  backend: vfio
  page_size: 2m
