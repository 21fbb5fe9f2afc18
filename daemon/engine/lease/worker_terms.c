#include "daemon/engine/lease/worker_terms.h"

#include "common/base/scope.h"
#include "daemon/host/holders/doorbells.h"
#include "daemon/host/holders/memory_records.h"
#include "daemon/state/device.h"
#include "proto/doorbell_registry.h"

#include <fcntl.h>
#include <inttypes.h>

/* Takes a descriptor or an error. */
static int move_up(int fd)
{
    AUTO_CLOSE int low = fd;

    if (low < 0)
        return low;
    int high = fcntl(low, F_DUPFD_CLOEXEC, ABOVE_WORKER_FDS);
    return high < 0 ? -errno : high;
}

int worker_terms_make(struct worker_terms *terms, const struct server *server, const struct policy_lease *lease,
                      bool limited)
{
    const struct config *config = &server->config;
    unsigned slot = device_set_next(&lease->devices, 0);
    bool shared = lease->request.shared && !lease->outer_id;
    struct memory_record_label label = {.lease = lease->id, .tenant = lease->request.tenant.id};
    int table = -EBADF;

    *terms = (struct worker_terms){0};
    /* A direct doorbell's queue can neither be paused nor isolated. Without that book, doorbells are relayed. */
    if (config->direct_doorbells && !lease->request.shared)
        terms->doorbell_book = move_up(doorbells_new_registry(server->doorbell_directory));
    terms->memory_book = move_up(memory_record_new(server->memory_directory, &label, lease->request.owner,
                                                   shared ? station_partition(server, slot)->gpu_id : 0, &table));
    terms->usage_table = move_up(table);
    const struct {
        const char *name;
        uint64_t value;
    } values[WORKER_TERMS] = {
        {"MAX_VRAM", config->brokered_vram},
        {"MAX_HOST_MEMORY", config->brokered_host_memory},
        {"MAX_QUEUES", config->brokered_queues},
        {"USAGE_ROW", label.row + 1},
        {"HOST_GPUS", server->machine->gpu_count},
        {"SHARED", shared},
        {"INTEGRATED", server->policy.devices[slot].facts.integrated},
        {"CLIENT_LIMITED", limited},
    };
    for (size_t i = 0; i < WORKER_TERMS; i++) {
        TEXT_FORMAT(terms->texts[i], "GPUVALET_%s=%" PRIu64, values[i].name, values[i].value);
        terms->environment[i] = terms->texts[i];
    }
    if (terms->memory_book < 0)
        return terms->memory_book;
    return terms->usage_table < 0 ? terms->usage_table : 0;
}

void worker_terms_close(struct worker_terms *terms)
{
    int *const fds[] = {&terms->doorbell_book, &terms->memory_book, &terms->usage_table, &terms->timeslice[0],
                        &terms->timeslice[1]};

    for (size_t i = 0; i < COUNT_OF(fds); i++)
        if (*fds[i] > 0)
            scope_close(fds[i]);
}

static bool place(int fd, int number)
{
    return fd <= 0 || dup2(fd, number) >= 0;
}

bool worker_terms_place(const struct worker_terms *terms)
{
    return place(terms->doorbell_book, DOORBELL_REGISTRY_FD) && place(terms->timeslice[0], TIMESLICE_COMMANDS_FD) &&
           place(terms->timeslice[1], TIMESLICE_REPORTS_FD) && place(terms->usage_table, USAGE_TABLE_FD) &&
           place(terms->memory_book, MEMORY_RECORD_FD);
}
