/* What a command acts on: GPUs, named as operands or with -g, or one lease. */
#pragma once

#include "client/cli/options/command.h"
#include "proto/gpuvalet.pb-c.h"

enum {
    OPTION_LEASE = OPTION_FIRST_FREE,
    OPTION_AFTER_TARGET
};

/* clang-format off */
#define GPUS_OPTION(help) {"gpus", 'g', "GPU,...", help}
#define LEASE_OPTION(help) {"lease", OPTION_LEASE, "ID", help}
/* clang-format on */

struct target {
    char **gpus;
    size_t gpu_count;
    uint64_t lease; /* 0 for none */
};

/* command_next_option(), keeping -g and --lease to itself. */
int target_next_option(const struct command *command, int argc, char **argv);

/* Adds the GPUs named as operands. The result lasts until exit. */
const struct target *target_finish(int count, char **names);

/* For the commands that send the daemon no names: what "1", "1.3", "AMD:1", a PCI address or a range means. */
bool name_covers_device(const char *name, const Wire__Unit *device);
bool name_is_address(const char *name, const char *pci);

/* For the requests that have the fields gpus and lease. */
#define TARGET_FILL(message, from)                 \
    do {                                           \
        const struct target *filling = (from);     \
        (message).gpus = filling->gpus;            \
        (message).n_gpus = filling->gpu_count;     \
        (message).lease = filling->lease;          \
        (message).has_lease = filling->lease != 0; \
    } while (0)
