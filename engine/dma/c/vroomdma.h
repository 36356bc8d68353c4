/* libvroomdma: user-space access to any PCI device, behind an IOMMU.
 *
 * A call that fails returns NULL or -1, and vroom_last_error() says why. Any thread may make any
 * call, but nothing may be used once it is being closed. */
#ifndef VROOMDMA_H
#define VROOMDMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One DMA address space, which any number of devices can share. */
typedef struct vroom_domain vroom_domain;
typedef struct vroom_device vroom_device;

/* What a device may do to memory. */
enum { VROOM_DEVICE_READS = 1, VROOM_DEVICE_WRITES = 2 };

/* This thread's last failure, with its fix where there is one. It is valid until the next one. */
const char *vroom_last_error(void);

/* backend is "vfio" or "iommufd". address_bits, from 24 to 64, is the DMA width of the devices. */
vroom_domain *vroom_domain_open(const char *backend, unsigned address_bits);
/* Closes the domain. It and its mappings are freed once all of its devices are closed too. */
void vroom_domain_close(vroom_domain *domain);

/* Opens the device at an address such as "0000:01:00.0", which must be bound to vfio-pci. */
vroom_device *vroom_device_open(vroom_domain *domain, const char *address);
/* Closes the device. This stops its DMA, and unmaps its BARs. */
void vroom_device_close(vroom_device *device);

/* Maps memory BAR 0 to 5. If bytes is not NULL, the BAR's length is stored there. */
volatile void *vroom_device_map_bar(vroom_device *device, unsigned bar, size_t *bytes);
/* Turns the device's DMA on or off. It starts off. */
int vroom_device_enable_dma(vroom_device *device, bool enabled);

/* Enables MSI-X with up to wanted vectors, all masked, and returns how many. Call it only once. */
int vroom_device_enable_msix(vroom_device *device, unsigned wanted);
/* Connects a vector to an eventfd, so that each interrupt adds one to it. An eventfd of -1 masks
 * the vector again. An interrupt is a DMA write, so it needs vroom_device_enable_dma. */
int vroom_device_connect_vector(vroom_device *device, unsigned vector, int eventfd);

/* Pins whole pages of the caller's memory, and sets iova to their address for the devices. Open a
 * device first. access is one or both of the values above. Hugepages stay large in the IOMMU. */
int vroom_dma_map(vroom_domain *domain, void *memory, size_t bytes, unsigned access,
                  uint64_t *iova);
/* Removes the whole mapping that starts at iova. Afterwards no device can reach the memory.
 * If this fails, devices may still reach it: keep the memory, and call this again. */
int vroom_dma_unmap(vroom_domain *domain, uint64_t iova);

#ifdef __cplusplus
}
#endif

#endif
