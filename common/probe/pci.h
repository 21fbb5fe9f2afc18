#pragma once

#include <stdint.h>

struct pci_location {
    uint32_t domain;
    uint32_t bus;
    uint32_t device;
    uint32_t function;
};

int pci_location_parse(const char *text, struct pci_location *location);

/* Bus order, for qsort over anything that starts with a valid address. */
int pci_address_compare(const void *left, const void *right);
