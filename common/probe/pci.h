/* PCI addresses, such as 0000:26:00.0. The parsers return 0 or -EINVAL. */
#pragma once

#include <stdint.h>

enum {
    PCI_ADDRESS_SIZE = 20
};

struct pci_location {
    uint32_t domain;
    uint32_t bus;
    uint32_t device;
    uint32_t function;
};

int pci_location_parse(const char *text, struct pci_location *location);

/* Takes either letter case, with or without the domain, and gives the form that sysfs uses. */
int pci_address_parse(const char *text, char pci[PCI_ADDRESS_SIZE]);

/* Bus order, for qsort over anything that starts with a valid address. */
int pci_address_compare(const void *left, const void *right);
