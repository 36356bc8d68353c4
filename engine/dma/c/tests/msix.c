/* Has an 82574L network card interrupt on its second vector, and prints what each eventfd counts.
 * Usage: msix vfio|iommufd ADDRESS */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <vroomdma.h>

/* The card's registers, in 32-bit words. */
enum { ICR = 0xc0 / 4, ICS = 0xc8 / 4, IMS = 0xd0 / 4, IVAR = 0xe4 / 4 };
enum { RX_QUEUE_0 = 1 << 20, IVAR_VALID = 1 << 3 };

static void check(bool succeeded)
{
    if (!succeeded) {
        fprintf(stderr, "msix: %s\n", vroom_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    check(argc == 3);
    vroom_domain *domain = vroom_domain_open(argv[1], 32);
    check(domain != NULL);
    vroom_device *device = vroom_device_open(domain, argv[2]);
    check(device != NULL);
    volatile uint32_t *card = vroom_device_map_bar(device, 0, NULL);
    check(card != NULL && vroom_device_enable_dma(device, true) == 0);

    const int vectors = vroom_device_enable_msix(device, 64);
    const int events[] = {eventfd(0, EFD_NONBLOCK), eventfd(0, EFD_NONBLOCK)};
    check(vroom_device_connect_vector(device, 0, events[0]) == 0);
    check(vroom_device_connect_vector(device, 1, events[1]) == 0);
    check(vroom_device_connect_vector(device, (unsigned)vectors, events[1]) == -1);
    /* A cause that an earlier run has left set would not interrupt again. */
    card[ICR] = RX_QUEUE_0;
    card[IVAR] = IVAR_VALID | 1;
    card[IMS] = RX_QUEUE_0;
    card[ICS] = RX_QUEUE_0;

    poll(&(struct pollfd){.fd = events[1], .events = POLLIN}, 1, 30000);
    eventfd_t counts[] = {0, 0};
    eventfd_read(events[0], &counts[0]);
    eventfd_read(events[1], &counts[1]);
    printf("%d vectors: %d %d\n", vectors, (int)counts[0], (int)counts[1]);
    /* QEMU 7.2 aborts if MSI-X is turned off before the card's throttling timer has run. That timer
     * is due before the one that ends this sleep, so it has run even on a busy host. */
    poll(NULL, 0, 10);
    vroom_device_close(device);
    vroom_domain_close(domain);
    return EXIT_SUCCESS;
}
