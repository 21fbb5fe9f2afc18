#include "daemon/engine/machine/drains.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"
#include "daemon/state/device.h"
#include "daemon/state/records_load.h"
#include "daemon/store/state.pb-c.h"
#include "daemon/tasks/disk/save_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#define DRAINS_FILE "drains"

enum {
    WRITE_TIMEOUT_MS = 30000,
    DRAINS_MAX = 2 * DEVICE_SLOTS, /* with room for those of GPUs that have gone */
    HEALTH_MAX = 2 * GPU_SLOTS,    /* likewise; they fit in what the drains' reasons leave */
    DRAINS_FILE_MAX = DRAINS_MAX * 2 * REASON_SIZE
};

_Static_assert((size_t)DRAINS_FILE_MAX <= SAVED_FILE_MAX, "the list fits its task");

struct drains {
    /* A checksum, and a Drains message. Only a sound one is kept here. */
    uint8_t *file;
    size_t size;
    bool damaged; /* the file is unreadable, and the state file does not have the drains either */
    bool due, writing;
};

#define AUTO_ARENA __attribute__((cleanup(arena_free)))

static Stored__Drains *unpack(struct arena *arena, const uint8_t *file, size_t size)
{
    return store_unpack_file(arena, &stored__drains__descriptor, file, size);
}

static bool has_devices(const struct engine *engine)
{
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++)
        if (engine->state->devices[slot])
            return true;
    return false;
}

int drains_open(struct engine *engine)
{
    struct drains *drains = engine->drains = calloc(1, sizeof(*drains));
    AUTO_ARENA struct arena arena = ARENA(4 * (size_t)DRAINS_FILE_MAX);
    AUTO_CLOSE int fd = file_open(O_RDONLY, "%s/" DRAINS_FILE, engine->host.options.history_directory);

    if (!drains || !(drains->file = malloc(DRAINS_FILE_MAX)))
        return -ENOMEM;
    if (fd == -ENOENT)
        return 0;
    ssize_t size = fd < 0 ? fd : read(fd, drains->file, DRAINS_FILE_MAX);
    const Stored__Drains *list = size < 0 ? NULL : unpack(&arena, drains->file, (size_t)size);
    drains->size = list ? (size_t)size : 0;
    if (list && strcmp(list->boot_id, engine->state->store.boot_id) == 0 && !engine->state->store.was_another_boots &&
        !has_devices(engine))
        records_note_loss(engine->state);
    drains->damaged = !list && (engine->state->store.damaged || !has_devices(engine));
    if (!list)
        log_message(LOG_ERR, "%s/" DRAINS_FILE " is damaged, so %s", engine->host.options.history_directory,
                    drains->damaged ? "every GPU is drained" : "it is written anew from the state");
    return 0;
}

void drains_close(struct engine *engine)
{
    if (engine->drains)
        free(engine->drains->file);
    free(engine->drains);
}

/* A GPU that is split in another way now has the drained partition's share somewhere, so all of it stays out. */
static void apply(struct engine *engine, const Stored__Drain *drain)
{
    const struct gpu *gpu = machine_find_gpu_again(&engine->state->machine, drain->pci, drain->serial);

    FOR_EACH_DEVICE(slot, &engine->policy->listed)
        if (gpu && engine->state->gpus[gpu_slot_of(slot)].probed == gpu && !engine->policy->devices[slot].drained &&
            (drain->partition_count != gpu->partition_count || drain->partition == slot % PARTITIONS_PER_GPU))
            policy_drain(engine->policy, &engine->policy->devices[slot], true, drain->reason);
}

static void apply_health(struct state *state, const Stored__Health *stored)
{
    const struct gpu *gpu = machine_find_gpu_again(&state->machine, stored->pci, stored->serial);
    struct gpu_slot *slot = gpu ? gpu_slot_find(state, gpu->pci) : NULL;

    if (slot)
        slot->health.record =
            (struct health_record){.load = strcmp(stored->boot_id, state->store.boot_id) == 0 ? stored->load : 0,
                                   .errors = stored->errors,
                                   .knows_pages = stored->has_pages,
                                   .pages = stored->pages,
                                   .excess_pages = stored->excess_pages,
                                   .pages_expected = stored->pages_expected,
                                   .unreadable = stored->unreadable,
                                   .drained = stored->drained};
}

void drains_apply(struct engine *engine)
{
    struct drains *drains = engine->drains;
    AUTO_ARENA struct arena arena = ARENA(4 * (size_t)DRAINS_FILE_MAX);
    const Stored__Drains *list = unpack(&arena, drains->file, drains->size);

    for (size_t i = 0; list && i < list->n_drains; i++)
        apply(engine, list->drains[i]);
    /* Another GPU may be at a slot's address now. */
    for (unsigned i = 0; i < GPU_SLOTS; i++)
        engine->state->gpus[i].health.record = (struct health_record){0};
    /* Backwards, since the records of GPUs that were there come first and must win. */
    for (size_t i = list ? list->n_health : 0; i > 0; i--)
        apply_health(engine->state, list->health[i - 1]);
    FOR_EACH_DEVICE(slot, &engine->policy->listed) {
        if (drains->damaged && !engine->policy->devices[slot].drained)
            policy_drain(engine->policy, &engine->policy->devices[slot], true,
                         "the list of drained GPUs is damaged; `gpuvalet resume` those that are sound");
    }
    drains_note(engine);
}

static Stored__Drain *describe(struct arena *arena, struct engine *engine, unsigned slot)
{
    const struct gpu *gpu = engine->state->gpus[gpu_slot_of(slot)].probed;
    Stored__Drain *drain = arena_new_message(arena, &stored__drain__descriptor);

    if (arena->exhausted)
        return NULL;
    drain->pci = (char *)gpu->pci;
    drain->serial = (char *)gpu->serial;
    drain->partition = slot % PARTITIONS_PER_GPU;
    drain->partition_count = gpu->partition_count;
    drain->reason = engine->policy->devices[slot].drain_reason;
    return drain;
}

/* NULL for a GPU whose counts have never been read. */
static Stored__Health *describe_health(struct arena *arena, struct state *state, const struct gpu_slot *gpu)
{
    const struct health_record *record = &gpu->health.record;

    if (!gpu->probed || (!record->load && !record->knows_pages && !record->unreadable && !record->drained))
        return NULL;

    Stored__Health *stored = arena_new_message(arena, &stored__health__descriptor);
    if (!stored)
        return NULL;
    stored->pci = (char *)gpu->pci;
    stored->serial = (char *)gpu->probed->serial;
    stored->boot_id = state->store.boot_id;
    stored->load = record->load;
    stored->errors = record->errors;
    stored->has_pages = record->knows_pages;
    stored->pages = record->pages;
    stored->excess_pages = record->excess_pages;
    stored->pages_expected = record->pages_expected;
    stored->unreadable = record->unreadable;
    stored->drained = record->drained;
    return stored;
}

static void list_health(struct arena *arena, struct engine *engine, const Stored__Drains *old, Stored__Drains *list)
{
    struct state *state = engine->state;
    uint64_t drained_gpus = 0;

    FOR_EACH_DEVICE(slot, &engine->policy->listed)
        drained_gpus |= (uint64_t)(engine->policy->devices[slot].drained != 0) << gpu_slot_of(slot);
    for (unsigned i = 0; i < GPU_SLOTS; i++) {
        state->gpus[i].health.record.drained &= drained_gpus >> i & 1;
        list->health[list->n_health] = describe_health(arena, state, &state->gpus[i]);
        list->n_health += list->health[list->n_health] != NULL;
    }
    for (size_t i = 0; old && i < old->n_health && list->n_health < HEALTH_MAX; i++)
        if (!machine_find_gpu_again(&state->machine, old->health[i]->pci, old->health[i]->serial))
            list->health[list->n_health++] = old->health[i];
}

void drains_note(struct engine *engine)
{
    struct drains *drains = engine->drains;
    AUTO_ARENA struct arena arena = ARENA(8 * (size_t)DRAINS_FILE_MAX);
    const Stored__Drains *old = unpack(&arena, drains->file, drains->size);
    Stored__Drain *entries[DRAINS_MAX];
    Stored__Health *health[HEALTH_MAX];
    Stored__Drains list = STORED__DRAINS__INIT;

    engine->due.drains = false;
    if (engine->policy->device_count == 0)
        return;
    list.boot_id = engine->state->store.boot_id;
    list.drains = entries;
    list.health = health;
    list_health(&arena, engine, old, &list);
    FOR_EACH_DEVICE(slot, &engine->policy->listed)
        if (engine->policy->devices[slot].drained)
            entries[list.n_drains++] = describe(&arena, engine, slot);
    for (size_t i = 0; old && i < old->n_drains && list.n_drains < DRAINS_MAX; i++)
        if (!machine_find_gpu_again(&engine->state->machine, old->drains[i]->pci, old->drains[i]->serial))
            entries[list.n_drains++] = old->drains[i];
    size_t room = arena.exhausted ? 0 : sizeof(uint32_t) + stored__drains__get_packed_size(&list);
    uint8_t *file = arena_alloc(&arena, room);
    if (arena.exhausted || room > DRAINS_FILE_MAX) {
        loop_fail(engine->loop, EX_OSERR, "out of memory while listing the drained GPUs");
        return;
    }
    size_t size = store_pack_file(&list.base, file, room);
    drains->due |=
        engine->state->problems.drains.text[0] || size != drains->size || memcmp(file, drains->file, size) != 0;
    drains->damaged = false;
    drains->size = size;
    memcpy(drains->file, file, size);
}

static void on_saved(void *owner, const struct task *task)
{
    struct engine *engine = owner;
    struct drains *drains = engine->drains;
    struct error *problem = &engine->state->problems.drains;

    drains->writing = false;
    drains->due |= task->interrupted;
    problem->text[0] = '\0';
    if (task->failure && !drains->due) {
        error_set(problem, -EIO,
                  "%s. Until that is mended and `gpuvalet reload` is run, a reboot undoes each new drain and resume",
                  task->failure);
        log_message(LOG_ERR, "%s", problem->text);
    }
    engine->state->changed = true;
}

void drains_write_if_due(struct engine *engine)
{
    struct drains *drains = engine->drains;

    if (engine->due.drains)
        drains_note(engine);

    struct task *task = drains->due && !drains->writing ? task_new(engine, &save_file_task, on_saved, engine) : NULL;

    if (!task)
        return;

    struct save_file_input *input = task->input;
    TEXT_FORMAT(input->name, DRAINS_FILE);
    input->size = drains->size;
    memcpy(input->bytes, drains->file, drains->size);
    drains->due = false;
    drains->writing = true;
    task_start(task, WRITE_TIMEOUT_MS);
}

bool drains_are_being_written(const struct engine *engine)
{
    return engine->drains->due || engine->drains->writing;
}
