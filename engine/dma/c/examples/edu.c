/* Sends a greeting through the DMA engine of QEMU's edu device and back.
 * Usage: edu vfio|iommufd ADDRESS... All the devices share one mapping. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vroomdma.h>

enum { PAGE = 4096, ADDRESS_BITS = 28, MAX_DEVICES = 8 };
/* The device's registers, in 64-bit words, and its own buffer. */
enum { SOURCE = 0x80 / 8, TARGET, COUNT, COMMAND, EDU_BUFFER = 0x40000 };
enum { RUNNING = 1, TO_HOST = 2 };

static const char greeting[] = "Hello, DMA!";

static void check(bool succeeded)
{
    if (!succeeded) {
        fprintf(stderr, "edu: %s\n", vroom_last_error());
        exit(EXIT_FAILURE);
    }
}

static void transfer(volatile uint64_t *edu, uint64_t source, uint64_t target, uint64_t direction)
{
    edu[SOURCE] = source;
    edu[TARGET] = target;
    edu[COUNT] = sizeof greeting;
    atomic_thread_fence(memory_order_seq_cst);
    edu[COMMAND] = RUNNING | direction;
    while (edu[COMMAND] & RUNNING) {
    }
    atomic_thread_fence(memory_order_seq_cst);
}

int main(int argc, char **argv)
{
    const int count = argc - 2;
    if (count < 1 || count > MAX_DEVICES) {
        fputs("usage: edu vfio|iommufd ADDRESS...\n", stderr);
        return 2;
    }
    vroom_domain *domain = vroom_domain_open(argv[1], ADDRESS_BITS);
    check(domain != NULL);
    vroom_device *devices[MAX_DEVICES];
    for (int i = 0; i < count; i++) {
        devices[i] = vroom_device_open(domain, argv[2 + i]);
        check(devices[i] != NULL);
    }

    static _Alignas(PAGE) char memory[PAGE];
    uint64_t iova = 0;
    check(vroom_dma_map(domain, memory, PAGE, VROOM_DEVICE_READS | VROOM_DEVICE_WRITES, &iova) == 0);
    memcpy(memory, greeting, sizeof greeting);

    for (int i = 0; i < count; i++) {
        volatile uint64_t *edu = vroom_device_map_bar(devices[i], 0, NULL);
        check(edu != NULL && vroom_device_enable_dma(devices[i], true) == 0);
        const size_t answer = (size_t)(i + 1) * sizeof greeting;
        transfer(edu, iova, EDU_BUFFER, 0);
        transfer(edu, EDU_BUFFER, iova + answer, TO_HOST);
        printf("%s: %s\n", argv[2 + i], memory + answer);
    }

    check(vroom_dma_unmap(domain, iova) == 0);
    for (int i = 0; i < count; i++) {
        vroom_device_close(devices[i]);
    }
    vroom_domain_close(domain);
    return EXIT_SUCCESS;
}
