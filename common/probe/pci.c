#include "common/probe/pci.h"

#include "common/base/text.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static bool take_hex(const char **text, size_t most_digits, char end, uint32_t *value)
{
    size_t digits = strspn(*text, "0123456789abcdefABCDEF");

    if (digits == 0 || digits > most_digits || (*text)[digits] != end)
        return false;
    *value = (uint32_t)strtoul(*text, NULL, 16);
    *text += digits + 1;
    return true;
}

int pci_location_parse(const char *text, struct pci_location *location)
{
    bool has_domain = strchr(text, ':') != strrchr(text, ':');

    *location = (struct pci_location){0};
    if (has_domain && !take_hex(&text, 8, ':', &location->domain))
        return -EINVAL;
    if (!take_hex(&text, 2, ':', &location->bus) || !take_hex(&text, 2, '.', &location->device) ||
        !take_hex(&text, 1, '\0', &location->function))
        return -EINVAL;
    return location->device < 32 && location->function < 8 ? 0 : -EINVAL;
}

int pci_address_parse(const char *text, char pci[PCI_ADDRESS_SIZE])
{
    struct pci_location location;
    int r = pci_location_parse(text, &location);

    if (!r)
        text_format(pci, PCI_ADDRESS_SIZE, "%04x:%02x:%02x.%x", location.domain, location.bus, location.device,
                    location.function);
    return r;
}

/* Only the domain varies in width. */
int pci_address_compare(const void *left, const void *right)
{
    size_t left_length = strlen(left);
    size_t right_length = strlen(right);

    if (left_length != right_length)
        return left_length < right_length ? -1 : 1;
    return strcmp(left, right);
}
