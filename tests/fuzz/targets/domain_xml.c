/* The input is a domain's XML, as libvirt gives it to the hook. */
#include "client/libvirt/domain.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

void fuzz_start(void)
{
}

void fuzz_one(struct input input)
{
    static struct domain domain;
    AUTO_FCLOSE FILE *file = fdopen(fuzz_file(input.bytes, input.size), "r");
    struct error error;

    if (!file || domain_read(file, &domain, &error) < 0)
        return;
    CHECK(strlen(domain.uuid) == DOMAIN_UUID_LENGTH);
    for (size_t i = 0; i < domain.hostdev_count; i++) {
        char address[PCI_ADDRESS_SIZE];

        CHECK(pci_address_parse(domain.hostdevs[i], address) == 0 && strcmp(address, domain.hostdevs[i]) == 0);
    }
}
