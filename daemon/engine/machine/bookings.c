#include "daemon/engine/machine/bookings.h"

#include "common/base/file.h"
#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "daemon/engine/core/leases.h"
#include "daemon/engine/core/name_service.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/loop/log.h"
#include "daemon/store/state.pb-c.h"
#include "daemon/tasks/disk/save_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define BOOKINGS_FILE "bookings"

enum {
    WRITE_TIMEOUT_MS = 30000,
    ENTRIES_MAX = 2 * BOOKINGS_MAX + DEVICE_SLOTS /* pending, active, and of GPUs that are missing */
};

struct bookings {
    Stored__Booking *entries[ENTRIES_MAX];
    bool placed[ENTRIES_MAX];          /* it has had a lease in this daemon, so its GPUs were found */
    uint64_t first_write[ENTRIES_MAX]; /* of a new one; 0 for one from the file */
    size_t count;
    bool due;
    uint64_t writes_begun, writes_ended;
};

/* A copy that stored__booking__free_unpacked frees, or NULL. */
static Stored__Booking *copy_entry(const Stored__Booking *entry)
{
    AUTO_FREE uint8_t *bytes = malloc(stored__booking__get_packed_size(entry));

    return bytes ? stored__booking__unpack(NULL, stored__booking__pack(entry, bytes), bytes) : NULL;
}

static void remove_entry(struct bookings *bookings, size_t index)
{
    stored__booking__free_unpacked(bookings->entries[index], NULL);
    bookings->count--;
    bookings->entries[index] = bookings->entries[bookings->count];
    bookings->placed[index] = bookings->placed[bookings->count];
    bookings->first_write[index] = bookings->first_write[bookings->count];
    bookings->due = true;
}

static bool is_sound(const Stored__Booking *entry)
{
    return entry->token.len == TOKEN_SIZE && entry->starts_at < entry->ends_at && entry->n_gpus > 0 &&
           entry->count > 0 && entry->ends_at - entry->starts_at <= DURATION_MAX &&
           (unsigned)entry->power <= POWER_PEAK;
}

static int take_entries(struct engine *engine, const Stored__Bookings *list)
{
    struct bookings *bookings = engine->bookings;
    struct state *state = engine->state;

    for (size_t i = 0; i < list->n_bookings && bookings->count < ENTRIES_MAX; i++) {
        if (!is_sound(list->bookings[i]))
            continue;
        Stored__Booking *entry = copy_entry(list->bookings[i]);
        if (!entry)
            return -ENOMEM;
        if (strcmp(list->boot_id, state->store.boot_id) != 0 || state->store.was_another_boots)
            entry->id = 0;
        state->next_lease_id = MAX(state->next_lease_id, entry->id + 1);
        bookings->entries[bookings->count++] = entry;
    }
    return 0;
}

int bookings_open(struct engine *engine)
{
    const char *directory = engine->host.options.history_directory;
    AUTO_CLOSE int fd = file_open(O_RDONLY, "%s/" BOOKINGS_FILE, directory);
    AUTO_FREE uint8_t *file = malloc(SAVED_FILE_MAX);

    if (!(engine->bookings = calloc(1, sizeof(*engine->bookings))) || !file)
        return -ENOMEM;
    if (fd == -ENOENT)
        return 0;

    struct arena arena = ARENA(16 * (size_t)SAVED_FILE_MAX);
    ssize_t size = fd < 0 ? fd : read(fd, file, SAVED_FILE_MAX);
    const Stored__Bookings *list =
        size < 0 ? NULL : store_unpack_file(&arena, &stored__bookings__descriptor, file, (size_t)size);
    int r = list ? take_entries(engine, list) : 0;
    arena_free(&arena);
    if (!list) {
        error_set(&engine->state->problems.bookings, -EBADMSG,
                  "%s/" BOOKINGS_FILE " is damaged, so the bookings are lost and must be made again", directory);
        log_message(LOG_ERR, "%s", engine->state->problems.bookings.text);
    }
    return r;
}

void bookings_close(struct engine *engine)
{
    while (engine->bookings && engine->bookings->count > 0)
        remove_entry(engine->bookings, 0);
    free(engine->bookings);
}

/* NULL when out of memory, or while one of its GPUs is missing. */
static Stored__Booking *describe(const struct state *state, const struct lease *lease, uint64_t starts_at,
                                 uint64_t ends_at)
{
    const struct request *request = &lease->model.request;
    Stored__Booking entry = STORED__BOOKING__INIT;
    Stored__BookedGpu gpus[GPU_SLOTS];
    Stored__BookedGpu *pointers[GPU_SLOTS];
    const struct gpu *last = NULL;

    FOR_EACH_DEVICE(slot, &request->named) {
        const struct gpu *gpu = state->gpus[gpu_slot_of(slot)].probed;

        if (!gpu)
            return NULL;
        if (gpu != last) {
            Stored__BookedGpu *next = pointers[entry.n_gpus] = &gpus[entry.n_gpus];

            stored__booked_gpu__init(next);
            next->pci = (char *)gpu->pci;
            next->serial = (char *)gpu->serial;
            next->partition_count = gpu->partition_count;
            entry.n_gpus++;
        }
        gpus[entry.n_gpus - 1].partitions |= 1U << slot % PARTITIONS_PER_GPU;
        last = gpu;
    }
    entry.gpus = pointers;
    entry.id = lease->model.id;
    entry.token = (ProtobufCBinaryData){sizeof(lease->token), (uint8_t *)lease->token};
    entry.starts_at = starts_at;
    entry.ends_at = ends_at;
    entry.uid = lease->who.uid;
    entry.owner = lease->who.owner;
    entry.chose_groups = lease->who.chose_groups;
    entry.contained = lease->who.contained;
    entry.n_groups = MIN(lease->who.group_count, GROUPS_KEPT);
    entry.groups = (uint32_t *)lease->who.groups;
    entry.user = lease->user->name;
    entry.note = lease->note;
    entry.count = request->count;
    entry.movable = request->movable;
    entry.min_vram_bytes = request->min_vram_bytes;
    entry.target = request->target[0] ? (char *)request->target : NULL;
    entry.power = request->power_level;
    return copy_entry(&entry);
}

bool bookings_add(struct engine *engine, const struct lease *lease)
{
    struct bookings *bookings = engine->bookings;
    const struct request *request = &lease->model.request;

    if (bookings->count == ENTRIES_MAX)
        return false;
    bookings->entries[bookings->count] =
        describe(engine->state, lease, wall_time(request->starts_at), wall_time(request->ends_at));
    if (!bookings->entries[bookings->count])
        return false;
    bookings->first_write[bookings->count] = bookings_ticket(engine);
    bookings->placed[bookings->count++] = true;
    return true;
}

/* Where the GPU is split in another way now, the booking gets the partitions that hold some of its share. */
static bool has_share(const Stored__BookedGpu *booked, unsigned partition, unsigned count)
{
    unsigned old_count = MIN(MAX(booked->partition_count, 1), PARTITIONS_PER_GPU);

    if (old_count == count)
        return booked->partitions >> partition & 1;
    for (unsigned old = 0; old < old_count; old++)
        if (booked->partitions >> old & 1 && partition * old_count < (old + 1) * count &&
            (partition + 1) * old_count > old * count)
            return true;
    return false;
}

static bool find_devices(const struct state *state, const Stored__Booking *entry, struct device_set *devices)
{
    *devices = (struct device_set){0};
    for (size_t i = 0; i < entry->n_gpus; i++) {
        const struct gpu *gpu = machine_find_gpu_again(&state->machine, entry->gpus[i]->pci, entry->gpus[i]->serial);

        if (!gpu || !gpu->usable)
            return false;
        FOR_EACH_DEVICE(slot, &state->policy.listed)
            if (state->gpus[gpu_slot_of(slot)].probed == gpu &&
                has_share(entry->gpus[i], slot % PARTITIONS_PER_GPU, MAX(gpu->partition_count, 1)))
                device_set_add(devices, slot);
    }
    return !device_set_empty(devices);
}

static struct lease *lease_with_token(const struct state *state, const Stored__Booking *entry)
{
    struct lease *lease;

    TAILQ_FOREACH(lease, &state->leases, link)
        if (lease->model.request.booked && memcmp(lease->token, entry->token.data, TOKEN_SIZE) == 0)
            return lease;
    return NULL;
}

static struct lease *restore(struct engine *engine, const Stored__Booking *entry, const struct device_set *devices)
{
    struct state *state = engine->state;
    const struct credentials who = {.uid = entry->uid,
                                    .group_count = entry->n_groups,
                                    .groups = entry->groups,
                                    .owner = entry->owner,
                                    .chose_groups = entry->chose_groups != 0,
                                    .contained = entry->contained != 0};
    struct lease *lease = lease_new(state, LEASE_RESERVATION, &who, entry->note);

    if (!lease)
        return NULL;

    struct policy_lease *model = &lease->model;
    lease->engine = engine;
    memcpy(lease->token, entry->token.data, TOKEN_SIZE);
    user_suggest_name(lease->user, entry->user);
    lease_name_tenant(lease);
    lease_set_limits(state, lease);
    model->id = entry->id ? entry->id : state->next_lease_id++;
    model->since = engine->policy->now;
    model->expires_at = model->idle_since = model->reclaim_at = NEVER;
    model->request.booked = true;
    model->request.starts_at = loop_time(entry->starts_at);
    model->request.ends_at = loop_time(entry->ends_at);
    model->request.duration = entry->ends_at - entry->starts_at;
    model->request.named = *devices;
    model->request.count = entry->count;
    model->request.movable = entry->movable != 0;
    model->request.min_vram_bytes = entry->min_vram_bytes;
    TEXT_FORMAT(model->request.target, "%s", entry->target ? entry->target : "");
    model->request.power_level = entry->power;
    policy_restore_lease(engine->policy, model);
    name_service_ask_about(engine, lease->user);
    return lease;
}

static void move(struct engine *engine, struct policy_lease *model, const Stored__Booking *entry)
{
    const struct request *request = &model->request;
    struct device_set devices;

    if (!find_devices(engine->state, entry, &devices))
        devices = request->named;
    if (loop_time(entry->starts_at) != request->starts_at || loop_time(entry->ends_at) != request->ends_at ||
        memcmp(&devices, &request->named, sizeof(devices)) != 0)
        policy_booking_moved(engine->policy, model, &devices, loop_time(entry->starts_at), loop_time(entry->ends_at));
}

void bookings_apply(struct engine *engine)
{
    struct bookings *bookings = engine->bookings;
    struct device_set devices;

    for (size_t i = bookings->count; i-- > 0;) {
        Stored__Booking *entry = bookings->entries[i];
        struct lease *lease = lease_with_token(engine->state, entry);

        if (lease && booking_is_pending(&lease->model))
            move(engine, &lease->model, entry);
        if (!lease && (bookings->placed[i] || loop_time(entry->ends_at) <= engine->policy->now)) {
            remove_entry(bookings, i);
            continue;
        }
        if (!lease && find_devices(engine->state, entry, &devices))
            lease = restore(engine, entry, &devices);
        if (!lease) {
            log_message(LOG_WARNING, "a booking of uid %u waits for its GPU, which was at %s", entry->uid,
                        entry->gpus[0]->pci);
            continue;
        }
        bookings->due |= entry->id != lease->model.id;
        bookings->placed[i] = true;
        entry->id = lease->model.id;
    }
}

/* Drops the bookings that have ended, and follows those that have been extended or have begun on other GPUs. */
static void follow_leases(struct engine *engine)
{
    struct bookings *bookings = engine->bookings;

    for (size_t i = bookings->count; i-- > 0;) {
        Stored__Booking *entry = bookings->entries[i];
        const struct lease *lease = bookings->placed[i] ? lease_find(engine->state, entry->id) : NULL;
        struct device_set devices;

        if (bookings->placed[i] && (!lease || lease->model.state >= LEASE_ENDING)) {
            remove_entry(bookings, i);
            continue;
        }
        if (!lease || lease->model.state != LEASE_ACTIVE)
            continue;

        uint64_t ends_at =
            MAX(MIN(wall_time(lease->model.expires_at), entry->starts_at + DURATION_MAX), entry->starts_at + 1);
        bool same = find_devices(engine->state, entry, &devices) &&
                    memcmp(&devices, &lease->model.devices, sizeof(devices)) == 0;
        Stored__Booking *changed =
            same && ends_at == entry->ends_at ? NULL : describe(engine->state, lease, entry->starts_at, ends_at);
        if (changed) {
            stored__booking__free_unpacked(entry, NULL);
            bookings->entries[i] = changed;
            bookings->due = true;
        }
    }
}

/* Nobody is to count on a booking that a restart would lose. */
static void withdraw_unstored(struct engine *engine)
{
    const struct bookings *bookings = engine->bookings;

    for (size_t i = 0; i < bookings->count; i++) {
        struct lease *lease = bookings->first_write[i] == bookings->writes_ended
                                  ? lease_find(engine->state, bookings->entries[i]->id)
                                  : NULL;

        if (lease && booking_is_pending(&lease->model))
            policy_end(engine->policy, &lease->model, END_RELEASED, "it could not be stored");
    }
}

static void end_write(struct engine *engine, const char *failure)
{
    struct error *problem = &engine->state->problems.bookings;

    engine->bookings->writes_ended = engine->bookings->writes_begun;
    problem->text[0] = '\0';
    if (failure) {
        error_set(
            problem, -EIO,
            "%s. Until that is mended, no booking can be made and a restart brings back those that were cancelled",
            failure);
        log_message(LOG_ERR, "%s", problem->text);
        withdraw_unstored(engine);
    }
    engine->state->changed = true;
}

static void on_saved(void *owner, const struct task *task)
{
    struct engine *engine = owner;

    if (task->interrupted) {
        engine->bookings->writes_begun--;
        engine->bookings->due = true;
    } else {
        end_write(engine, task->failure);
    }
}

void bookings_write_if_due(struct engine *engine)
{
    struct bookings *bookings = engine->bookings;
    Stored__Bookings list = STORED__BOOKINGS__INIT;

    if (engine->due.bookings)
        follow_leases(engine);
    engine->due.bookings = false;
    if (!bookings->due || bookings->writes_begun != bookings->writes_ended)
        return;
    list.boot_id = engine->state->store.boot_id;
    list.bookings = bookings->entries;
    list.n_bookings = bookings->count;
    bookings->due = false;
    bookings->writes_begun++;

    struct task *task = task_new(engine, &save_file_task, on_saved, engine);
    if (!task)
        return;

    struct save_file_input *input = task->input;
    TEXT_FORMAT(input->name, BOOKINGS_FILE);
    input->size = store_pack_file(&list.base, input->bytes, sizeof(input->bytes));
    task_start(task, WRITE_TIMEOUT_MS);
}

uint64_t bookings_ticket(struct engine *engine)
{
    engine->bookings->due = true;
    return engine->bookings->writes_begun + 1;
}

bool bookings_are_written(const struct engine *engine, uint64_t ticket)
{
    return engine->bookings->writes_ended >= ticket;
}
