/* What the hook needs of libvirt's description of a domain. */
#pragma once

#include "common/base/error.h"
#include "common/probe/pci.h"

#include <stdio.h>

enum {
    DOMAIN_XML_MAX = 64 << 20, /* libvirt takes no message of more than 32 MiB */
    DOMAIN_HOSTDEVS_MAX = 4096,
    DOMAIN_UUID_LENGTH = 36
};

struct domain {
    char uuid[DOMAIN_UUID_LENGTH + 1];
    size_t hostdev_count;
    char hostdevs[DOMAIN_HOSTDEVS_MAX][PCI_ADDRESS_SIZE]; /* the host's addresses of its PCI devices */
};

int domain_read(FILE *xml, struct domain *domain, struct error *error);
