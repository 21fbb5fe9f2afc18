#include "daemon/state/device_names.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    NAME_SIZE = 48
};

/* Places in the policy's order of devices. */
struct span {
    unsigned first, last;
};

static bool find_span(const struct state *state, const char *pci, long partition, struct span *span)
{
    bool found = false;

    for (unsigned i = 0; i < state->policy.device_count; i++) {
        unsigned slot = state->policy.order[i];
        if (strcmp(state->gpus[gpu_slot_of(slot)].pci, pci) != 0 ||
            (partition >= 0 && slot % PARTITIONS_PER_GPU != partition))
            continue;
        span->first = found ? span->first : i;
        span->last = i;
        found = true;
    }
    return found;
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && isspace((unsigned char)text[length - 1]);)
        text[--length] = '\0';
    return text;
}

/* "26:00.0.3" */
static bool resolve_partition_at(const struct state *state, char *name, struct span *span)
{
    char pci[PCI_ADDRESS_SIZE];
    char *dot = strrchr(name, '.');
    char *end;

    if (!dot || !isdigit((unsigned char)dot[1]))
        return false;
    long partition = strtol(dot + 1, &end, 10);
    *dot = '\0';
    bool is_address = pci_address_parse(name, pci) == 0;
    *dot = '.';
    return is_address && !end[0] && find_span(state, pci, partition, span);
}

static bool resolve_one(const struct state *state, char *name, struct span *span)
{
    char pci[PCI_ADDRESS_SIZE];
    long partition = -1;
    long index = 0;

    name = trim(name);
    if (pci_address_parse(name, pci) == 0)
        return find_span(state, pci, -1, span);
    if (resolve_partition_at(state, name, span))
        return true;
    if (strcasecmp(name, "AMD") != 0) {
        name += strncasecmp(name, "AMD:", strlen("AMD:")) == 0 ? strlen("AMD:") : 0;
        if (!isdigit((unsigned char)name[0]))
            return false;
        index = strtol(name, &name, 10);
        if (name[0] == '.' && isdigit((unsigned char)name[1]))
            partition = strtol(name + 1, &name, 10);
        if (name[0])
            return false;
    }
    return index < state->machine.gpu_count && find_span(state, state->machine.gpus[index].pci, partition, span);
}

static bool resolve_range(const struct state *state, const char *name, struct span *span)
{
    char copy[NAME_SIZE];
    struct span end;

    if (strlen(name) >= sizeof(copy))
        return false;
    TEXT_FORMAT(copy, "%s", name);
    char *dash = strchr(copy, '-');
    if (!dash)
        return resolve_one(state, copy, span);
    *dash = '\0';
    if (!resolve_one(state, copy, span) || !resolve_one(state, dash + 1, &end) || end.last < span->first)
        return false;
    span->last = end.last;
    return true;
}

static int explain_unknown(const struct state *state, const char *name, struct error *error)
{
    error_set(error, -EINVAL, "there is no GPU \"%.*s\": this host has %s", NAME_SIZE, name,
              state->machine.gpu_count ? "" : "no AMD GPU");
    for (uint32_t i = 0; i < state->machine.gpu_count; i++) {
        const struct gpu *gpu = &state->machine.gpus[i];
        TEXT_APPEND(error->text, "%s%u (%s", i ? ", " : "", i, gpu->pci);
        if (gpu->partitioned && gpu->partition_count)
            TEXT_APPEND(error->text, ", %u.%u-%u.%u", i, gpu->partitions[0].index, i,
                        gpu->partitions[gpu->partition_count - 1].index);
        TEXT_APPEND(error->text, ")");
    }
    return -EINVAL;
}

int device_names_resolve(const struct state *state, char *const *names, size_t count, struct device_set *devices,
                         struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        struct span span = {0};
        if (!resolve_range(state, names[i], &span))
            return explain_unknown(state, names[i], error);
        for (unsigned place = span.first; place <= span.last; place++)
            device_set_add(devices, state->policy.order[place]);
    }
    return 0;
}
