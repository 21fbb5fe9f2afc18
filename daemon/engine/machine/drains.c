#include "daemon/engine/machine/drains.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/api/status.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"
#include "daemon/state/records.h"
#include "daemon/store/state.pb-c.h"
#include "proto/arena.h"

#include <fcntl.h>
#include <string.h>
#include <sysexits.h>

#define FILE_NAME "drains"

enum {
    DRAINS_MAX = 2 * DEVICE_SLOTS, /* with room for those of GPUs that have gone */
    FILE_SIZE_MAX = DRAINS_MAX * 2 * REASON_SIZE,
    WRITE_TIMEOUT_MS = 30000
};

struct drains {
    /* A checksum, and a Drains message. Only a sound one is kept here. */
    uint8_t *file;
    size_t size;
    bool damaged; /* the file was, and there was nothing else to go by */
    bool due, writing;
    struct error failure;
};

#define AUTO_ARENA __attribute__((cleanup(arena_free)))

static Stored__Drains *unpack(struct arena *arena, const uint8_t *file, size_t size)
{
    uint32_t sum;

    if (size < sizeof(sum))
        return NULL;
    memcpy(&sum, file, sizeof(sum));
    file += sizeof(sum);
    size -= sizeof(sum);
    return sum == store_checksum(file, (uint32_t)size) ? arena_unpack(arena, &stored__drains__descriptor, file, size)
                                                       : NULL;
}

static bool has_stations(const struct server *server)
{
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++)
        if (server->stations[slot])
            return true;
    return false;
}

int drains_open(struct server *server, struct error *error)
{
    struct drains *drains = server->drains = calloc(1, sizeof(*drains));
    AUTO_ARENA struct arena arena = ARENA(4 * (size_t)FILE_SIZE_MAX);
    AUTO_CLOSE int fd = file_open(O_RDONLY, "%s/" FILE_NAME, server->options.history_directory);

    if (!drains || !(drains->file = malloc(FILE_SIZE_MAX)))
        return error_set(error, -ENOMEM, "out of memory");
    if (fd == -ENOENT)
        return 0;
    ssize_t size = fd < 0 ? fd : read(fd, drains->file, FILE_SIZE_MAX);
    const Stored__Drains *list = size < 0 ? NULL : unpack(&arena, drains->file, (size_t)size);
    drains->size = list ? (size_t)size : 0;
    if (list && strcmp(list->boot_id, server->store.boot_id) == 0 && !server->store.was_another_boots &&
        !has_stations(server))
        records_note_loss(server);
    drains->damaged = !list && (server->store.damaged || !has_stations(server));
    if (!list)
        log_message(LOG_ERR, "%s/" FILE_NAME " is damaged, so %s", server->options.history_directory,
                    drains->damaged ? "every GPU is drained" : "it is written anew from the state");
    return 0;
}

void drains_close(struct server *server)
{
    if (server->drains)
        free(server->drains->file);
    free(server->drains);
}

/* Addresses can change with a boot, and not every GPU has a serial number of its own. */
static const struct gpu *gpu_named(const struct machine *machine, const Stored__Drain *drain)
{
    const struct gpu *best = NULL;
    int best_likeness = 0;

    for (const struct gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++) {
        bool same_serial = drain->serial[0] && strcmp(drain->serial, gpu->serial) == 0;
        /* It is another one, or shows no serial number until the driver has it. */
        if (drain->serial[0] && !same_serial && (gpu->serial[0] || !gpu->usable))
            continue;
        int likeness = 2 * same_serial + (strcmp(drain->pci, gpu->pci) == 0);
        if (likeness > best_likeness) {
            best = gpu;
            best_likeness = likeness;
        }
    }
    return best;
}

/* A GPU that is split in another way now has the drained partition's share somewhere, so all of it stays out. */
static void apply(struct server *server, const Stored__Drain *drain)
{
    const struct gpu *gpu = gpu_named(server->machine, drain);

    FOR_EACH_DEVICE(slot, &server->policy.listed)
        if (gpu && server->slots[gpu_slot_of(slot)].gpu == gpu && !server->policy.devices[slot].drained &&
            (drain->partition_count != gpu->partition_count || drain->partition == slot % PARTITIONS_PER_GPU))
            policy_drain(&server->policy, &server->policy.devices[slot], true, drain->reason);
}

void drains_apply(struct server *server)
{
    struct drains *drains = server->drains;
    AUTO_ARENA struct arena arena = ARENA(4 * (size_t)FILE_SIZE_MAX);
    const Stored__Drains *list = unpack(&arena, drains->file, drains->size);

    for (size_t i = 0; list && i < list->n_drains; i++)
        apply(server, list->drains[i]);
    FOR_EACH_DEVICE(slot, &server->policy.listed) {
        if (drains->damaged && !server->policy.devices[slot].drained)
            policy_drain(&server->policy, &server->policy.devices[slot], true,
                         "the list of drained GPUs is damaged; `gpuvalet resume` those that are sound");
    }
    drains_note(server);
}

static Stored__Drain *describe(struct arena *arena, struct server *server, unsigned slot)
{
    const struct gpu *gpu = server->slots[gpu_slot_of(slot)].gpu;
    Stored__Drain *drain = arena_new_message(arena, &stored__drain__descriptor);

    if (arena->exhausted)
        return NULL;
    drain->pci = (char *)gpu->pci;
    drain->serial = (char *)gpu->serial;
    drain->partition = slot % PARTITIONS_PER_GPU;
    drain->partition_count = gpu->partition_count;
    drain->reason = server->policy.devices[slot].drain_reason;
    return drain;
}

void drains_note(struct server *server)
{
    struct drains *drains = server->drains;
    AUTO_ARENA struct arena arena = ARENA(8 * (size_t)FILE_SIZE_MAX);
    const Stored__Drains *old = unpack(&arena, drains->file, drains->size);
    Stored__Drain *entries[DRAINS_MAX];
    Stored__Drains list = STORED__DRAINS__INIT;

    if (server->policy.device_count == 0)
        return;
    list.boot_id = server->store.boot_id;
    list.drains = entries;
    FOR_EACH_DEVICE(slot, &server->policy.listed)
        if (server->policy.devices[slot].drained)
            entries[list.n_drains++] = describe(&arena, server, slot);
    for (size_t i = 0; old && i < old->n_drains && list.n_drains < DRAINS_MAX; i++)
        if (!gpu_named(server->machine, old->drains[i]))
            entries[list.n_drains++] = old->drains[i];
    uint32_t sum;
    size_t size = arena.exhausted ? 0 : sizeof(sum) + stored__drains__get_packed_size(&list);
    uint8_t *file = arena_alloc(&arena, size);
    if (arena.exhausted || size > FILE_SIZE_MAX) {
        server_fail(server, EX_OSERR, "out of memory while listing the drained GPUs");
        return;
    }
    sum = store_checksum(file + sizeof(sum), (uint32_t)stored__drains__pack(&list, file + sizeof(sum)));
    memcpy(file, &sum, sizeof(sum));
    drains->due |= drains->failure.text[0] || size != drains->size || memcmp(file, drains->file, size) != 0;
    drains->damaged = false;
    drains->size = size;
    memcpy(drains->file, file, size);
}

static int writing_work(const struct server *server, void *data, struct error *error)
{
    const struct drains *drains = server->drains;
    const char *path = server->options.history_directory;
    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd =
        directory < 0 ? -1 : openat(directory, FILE_NAME ".new", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    (void)data;
    if (fd >= 0)
        errno = ENOSPC; /* what a short write means */
    if (fd < 0 || write(fd, drains->file, drains->size) != (ssize_t)drains->size || fsync(fd) < 0 ||
        renameat(directory, FILE_NAME ".new", directory, FILE_NAME) < 0 || fsync(directory) < 0)
        return error_set(error, -errno, "cannot write %s/" FILE_NAME ": %m", path);
    return 0;
}

static void writing_done(struct server *server, void *data, const char *failure)
{
    struct drains *drains = server->drains;

    (void)data;
    drains->writing = false;
    drains->due |= task_was_interrupted(server, failure);
    drains->failure.text[0] = '\0';
    if (failure && !drains->due) {
        error_set(&drains->failure, -EIO,
                  "%s. Until that is mended and `gpuvalet reload` is run, a reboot undoes each new drain and resume",
                  failure);
        log_message(LOG_ERR, "%s", drains->failure.text);
    }
    status_changed(server);
}

void drains_write_if_due(struct server *server)
{
    static const struct task_kind kind = {"storing the drains", 0, writing_work, writing_done, NULL};
    struct drains *drains = server->drains;

    if (!drains->due || drains->writing)
        return;
    drains->due = false;
    drains->writing = true;
    task_start(server, &kind, NULL, 0, WRITE_TIMEOUT_MS);
}

bool drains_are_being_written(const struct server *server)
{
    return server->drains->due || server->drains->writing;
}

const char *drains_failure(const struct server *server)
{
    return server->drains->failure.text;
}
