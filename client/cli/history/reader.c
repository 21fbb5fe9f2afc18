/* Only a window of leases is in memory: those still open, and those of the last few megabytes of records. */
#include "client/cli/history/reader.h"

#include "client/ipc/words.h"
#include "client/output/output.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "proto/history_record.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    ROUND_BYTES = 2 << 20, /* of records, after which the window moves on */
    READ_BYTES = 64 << 10
};

/* A lease's GPU that has not been cleaned since. */
struct use {
    struct tracked *entry; /* NULL once it has left the list */
    struct past_gpu *gpu;
    LIST_ENTRY(use) link;
};

struct device {
    struct json_span pci;
    int partition;
    LIST_HEAD(, use) uses;
};

struct tracked {
    struct past_lease lease;
    struct json_span boot;
    uint64_t granted_uptime_ms;               /* or 0 */
    uint64_t boot_end_at, boot_end_uptime_ms; /* of the last record of its boot; 0 while that is being read */
    uint64_t first_round, last_round;         /* in which its records came */
    size_t use_count;
    struct use *uses;
    struct arena arena; /* holds this struct and all that it points to */
};

struct reader {
    struct past *past;
    const struct past_visitor *visitor;
    char this_boot[40];
    struct record record;
    bool done;

    /* From the previous record. */
    char *boot;
    uint64_t at, uptime_ms;

    uint64_t round;
    size_t count, room;
    struct tracked **window;
    void *latest; /* a tree of the window's latest entry for each boot and id */
    void *devices;
};

static struct json_span span_of(const char *text)
{
    return (struct json_span){text, strlen(text)};
}

static struct json_span copy_span(struct arena *arena, struct json_span span)
{
    if (span.start)
        span.start = memcpy(must(arena_alloc(arena, span.length + 1)), span.start, span.length);
    return span;
}

static const char *text(struct arena *arena, struct json_span string)
{
    char *copy = string.start ? must(arena_alloc(arena, string.length + 1)) : NULL;

    if (copy)
        json_unescape(string, copy);
    return copy;
}

static const char *keep(struct arena *arena, const char *original)
{
    return original ? must(arena_copy_text(arena, original)) : NULL;
}

static uint64_t since(uint64_t then, uint64_t now)
{
    return now > then ? now - then : 0;
}

static int compare_numbers(uint64_t left, uint64_t right)
{
    return (left > right) - (left < right);
}

static int compare_spans(struct json_span left, struct json_span right)
{
    return left.length != right.length ? compare_numbers(left.length, right.length)
                                       : memcmp(left.start, right.start, left.length);
}

static int by_id(const void *first, const void *second)
{
    const struct tracked *left = first;
    const struct tracked *right = second;

    return left->lease.id != right->lease.id ? compare_numbers(left->lease.id, right->lease.id)
                                             : compare_spans(left->boot, right->boot);
}

static int by_address(const void *first, const void *second)
{
    const struct device *left = first;
    const struct device *right = second;

    return left->partition != right->partition ? left->partition - right->partition
                                               : compare_spans(left->pci, right->pci);
}

static struct tracked *find_entry(const struct reader *reader, struct json_span boot, uint64_t id)
{
    struct tracked **found = tfind(&(struct tracked){.lease.id = id, .boot = boot}, &reader->latest, by_id);

    return found ? *found : NULL;
}

static struct tracked *add_entry(struct reader *reader, struct json_span boot, uint64_t id)
{
    struct arena arena = ARENA(SIZE_MAX);
    struct tracked *entry = must(arena_alloc(&arena, sizeof(*entry)));

    entry->arena = arena;
    entry->boot = copy_span(&entry->arena, boot);
    entry->lease = (struct past_lease){.id = id, .boot = text(&entry->arena, boot), .state = PAST_UNRECORDED};
    entry->first_round = reader->round;
    if (reader->count == reader->room) {
        reader->room = 2 * reader->room + 1;
        reader->window = must(reallocarray(reader->window, reader->room, sizeof(struct tracked *)));
    }
    reader->window[reader->count++] = entry;
    *(struct tracked **)must(tsearch(entry, &reader->latest, by_id)) = entry;
    return entry;
}

static struct device *device_of(struct reader *reader, const struct record_gpu *gpu)
{
    struct device key = {.pci = gpu->pci, .partition = gpu->partition};
    struct device **found = tfind(&key, &reader->devices, by_address);

    if (found)
        return *found;

    struct device *device = must(malloc(sizeof(*device) + key.pci.length));
    *device = key;
    device->pci.start = memcpy(device + 1, key.pci.start, key.pci.length);
    must(tsearch(device, &reader->devices, by_address));
    return device;
}

static void end_use(struct use *use)
{
    if (use->entry)
        LIST_REMOVE(use, link);
    use->entry = NULL;
}

static struct past_gpu read_gpu(struct arena *arena, const struct record_gpu *gpu)
{
    return (struct past_gpu){
        .id = text(arena, gpu->id),
        .pci = text(arena, gpu->pci),
        .partition = gpu->partition,
        .share = gpu->partitions ? 1.0 / (double)gpu->partitions : 1.0,
        .receipt = copy_span(arena, gpu->receipt),
    };
}

static void take_gpus(struct reader *reader, struct tracked *entry)
{
    const struct record *record = &reader->record;
    struct past_lease *lease = &entry->lease;

    lease->gpu_count = record->gpu_count;
    lease->gpus = must(arena_alloc(&entry->arena, lease->gpu_count * sizeof(*lease->gpus)));
    entry->use_count = lease->inside ? 0 : lease->gpu_count; /* the cleaning follows the reservation */
    entry->uses = must(arena_alloc(&entry->arena, entry->use_count * sizeof(*entry->uses)));
    for (size_t i = 0; i < lease->gpu_count; i++)
        lease->gpus[i] = read_gpu(&entry->arena, &record->gpus[i]);
    for (size_t i = 0; i < entry->use_count; i++) {
        struct device *device = device_of(reader, &record->gpus[i]);

        entry->uses[i] = (struct use){.entry = entry, .gpu = &lease->gpus[i]};
        LIST_INSERT_HEAD(&device->uses, &entry->uses[i], link);
    }
}

static void take_exit(struct tracked *entry, const struct record *record)
{
    if (!entry || !record->has_exit_status)
        return;
    entry->lease.has_exit_status = true;
    entry->lease.exit_status = record->exit_status;
    entry->lease.signal = record->signal;
}

/* The first pod of a claim joins like the rest, and is listed already. */
static void add_pod(struct tracked *entry, const char *name)
{
    struct past_lease *lease = &entry->lease;
    size_t count = lease->pod_count;

    if (!name || (count > 0 && strcmp(lease->pods[0], name) == 0))
        return;
    if ((count & (count - 1)) == 0) {
        const char **pods = must(arena_alloc(&entry->arena, (count ? 2 * count : 1) * sizeof(*pods)));

        for (size_t i = 0; i < count; i++)
            pods[i] = lease->pods[i];
        lease->pods = pods;
    }
    lease->pods[lease->pod_count++] = name;
}

/* A join and an end repeat all that their grant said, since the grant may have been dropped. */
static void take_lease(struct reader *reader)
{
    const struct record *record = &reader->record;
    struct tracked *entry = find_entry(reader, record->boot, record->lease);

    if (!entry || entry->lease.since_at != record->since_at) {
        entry = add_entry(reader, record->boot, record->lease);
        entry->lease.since_at = record->since_at;
        entry->lease.inside = record->inside;
        entry->lease.uid = record->uid;
        entry->lease.user = text(&entry->arena, record->user);
        entry->lease.kube_namespace = text(&entry->arena, record->kube_namespace);
        entry->lease.claim = text(&entry->arena, record->claim);
        entry->lease.kind = text(&entry->arena, record->kind);
        entry->lease.note = text(&entry->arena, record->note);
        entry->lease.command = text(&entry->arena, record->command);
        entry->granted_uptime_ms = record->uptime_ms;
        take_gpus(reader, entry);
    }

    struct past_lease *lease = &entry->lease;
    if (lease->state == PAST_ENDED)
        return;
    if (record->event == RECORD_JOIN || lease->pod_count == 0)
        add_pod(entry, text(&entry->arena, record->pod));
    entry->last_round = reader->round;
    lease->until_at = record->at;
    if (record->event != RECORD_END)
        return;
    lease->state = PAST_ENDED;
    lease->held_ms = record->has_held_ms ? record->held_ms : since(lease->since_at, lease->until_at);
    lease->has_used_ms = record->has_used_ms;
    lease->used_ms = record->used_ms;
    take_exit(entry, record);
    lease->cause = text(&entry->arena, record->result);
    lease->reason = text(&entry->arena, record->reason);
}

static const char *reason_of(struct arena *arena, const struct record *record)
{
    return record->reason.start ? text(arena, record->reason) : "no reason was recorded";
}

static void note_outcome(struct arena *arena, struct past_gpu *gpu, const struct record *record)
{
    if (record->event == RECORD_CLEAN) {
        gpu->cleaned = text(arena, record->result);
        gpu->remark = text(arena, record->reason);
    } else if (record->event == RECORD_QUARANTINE) {
        gpu->quarantine = reason_of(arena, record);
    } else if (!gpu->drain) { /* an error's retired pages can drain it again, and must not hide the error */
        gpu->drain = reason_of(arena, record);
    }
    gpu->handled_at = record->at;
}

/* An outcome belongs with all the leases that had the GPU since it was last cleaned. */
static void take_outcome(struct reader *reader, const struct record_gpu *gpu)
{
    const struct record *record = &reader->record;
    struct use *next = record->lease ? LIST_FIRST(&device_of(reader, gpu)->uses) : NULL;

    /* A GPU that another driver had whole may come back in partitions. */
    if (record->lease && !next)
        next = LIST_FIRST(&device_of(reader, &(struct record_gpu){.pci = gpu->pci, .partition = -1})->uses);
    bool taken = false;

    for (struct use *use = next; use; use = next) {
        bool same_boot = json_same(use->entry->boot, record->boot);

        next = LIST_NEXT(use, link);
        if (same_boot)
            note_outcome(&use->entry->arena, use->gpu, record);
        if (!same_boot || record->event == RECORD_CLEAN)
            end_use(use);
        taken |= same_boot;
    }
    if (taken || !reader->visitor->upkeep)
        return;

    struct arena arena = ARENA(SIZE_MAX);
    struct past_gpu upkeep = read_gpu(&arena, gpu);
    note_outcome(&arena, &upkeep, record);
    reader->visitor->upkeep(reader->visitor->context, &upkeep);
    arena_free(&arena);
}

static void take_trimmed(const struct reader *reader)
{
    const struct record *record = &reader->record;
    struct arena arena = ARENA(SIZE_MAX);

    reader->visitor->trimmed(reader->visitor->context, record->uid, text(&arena, record->user), record->at);
    arena_free(&arena);
}

static void end_boot(struct reader *reader)
{
    for (size_t i = 0; reader->boot && i < reader->count; i++) {
        if (json_is(reader->window[i]->boot, reader->boot)) {
            reader->window[i]->boot_end_at = reader->at;
            reader->window[i]->boot_end_uptime_ms = reader->uptime_ms;
        }
    }
    free(reader->boot);
    reader->boot = NULL;
}

static void note_time(struct reader *reader)
{
    const struct record *record = &reader->record;

    if (!reader->boot || !json_is(record->boot, reader->boot)) {
        end_boot(reader);
        reader->boot = must(strndup(record->boot.start, record->boot.length));
    }
    reader->at = record->at;
    reader->uptime_ms = record->uptime_ms;
    if (!reader->past->first_at)
        reader->past->first_at = record->at;
}

static int take_record(struct reader *reader)
{
    const struct record *record = &reader->record;

    if (record->event == RECORD_DONE) {
        reader->done = true;
        reader->past->skipped_lines += record->skipped_lines;
        return record->reason.start ? client_fail(-EIO, "gpuvaletd cannot read its history: %.*s; tell an admin",
                                                  (int)record->reason.length, record->reason.start)
                                    : 0;
    }
    reader->past->withheld |= record->event == RECORD_WITHHELD;
    if (record->event != RECORD_DIGEST)
        note_time(reader);
    if (record->event == RECORD_GRANT || record->event == RECORD_JOIN || record->event == RECORD_END)
        take_lease(reader);
    if (record->event == RECORD_EXIT)
        take_exit(find_entry(reader, record->boot, record->lease), record);
    if (record_is_outcome(record))
        for (size_t i = 0; i < record->gpu_count; i++)
            take_outcome(reader, &record->gpus[i]);
    if (record->event == RECORD_TRIMMED && reader->visitor->trimmed)
        take_trimmed(reader);
    return 0;
}

static double share_of(const Wire__Status *status, const Wire__Unit *device)
{
    size_t siblings = 0;

    for (size_t i = 0; i < status->n_gpus; i++)
        siblings += strcmp(status->gpus[i]->pci, device->pci) == 0;
    return 1.0 / (double)(siblings ? siblings : 1);
}

static void take_running_pods(struct tracked *entry, const Wire__Pod *pod)
{
    entry->lease.kube_namespace = keep(&entry->arena, pod->kube_namespace);
    entry->lease.claim = keep(&entry->arena, pod->claim);
    add_pod(entry, keep(&entry->arena, pod->name));
    for (size_t i = 0; i < pod->n_names; i++)
        add_pod(entry, keep(&entry->arena, pod->names[i]));
}

/* Takes a running lease from the status, since the record of its grant may have been dropped. */
static void take_running(struct reader *reader, const Wire__Lease *now, const Wire__Unit *device)
{
    struct tracked *entry = find_entry(reader, span_of(reader->this_boot), now->id);
    int partition = device->has_partition ? (int)device->partition : -1;

    if (!entry) {
        entry = add_entry(reader, span_of(reader->this_boot), now->id);
        entry->lease.since_at = now->since_at;
        entry->lease.inside = now->inside;
        entry->lease.uid = now->has_uid ? (int64_t)now->uid : -1;
        entry->lease.user = keep(&entry->arena, now->user);
        entry->lease.kind = lease_kind_word(now->kind);
        entry->lease.note = keep(&entry->arena, now->note);
        if (now->pod)
            take_running_pods(entry, now->pod);
    }

    struct past_lease *lease = &entry->lease;
    if (lease->state == PAST_ENDED)
        return;
    lease->state = PAST_RUNNING;
    lease->has_used_ms = now->has_used_ms;
    lease->used_ms = now->used_ms;
    lease->until_at = realtime_ms();
    lease->held_ms = since(now->since_at, lease->until_at); /* the daemon gives that by the clock as it is set now */
    for (size_t i = 0; i < lease->gpu_count; i++)
        if (strcmp(lease->gpus[i].pci, device->pci) == 0 &&
            (lease->gpus[i].partition == partition || lease->gpus[i].partition < 0))
            return;

    struct past_gpu *gpus = must(arena_alloc(&entry->arena, (lease->gpu_count + 1) * sizeof(*gpus)));
    for (size_t i = 0; i < lease->gpu_count; i++)
        gpus[i] = lease->gpus[i];
    gpus[lease->gpu_count++] = (struct past_gpu){
        .id = device->id, .pci = device->pci, .partition = partition, .share = share_of(reader->past->status, device)};
    lease->gpus = gpus;
}

static void take_spell(const struct reader *reader, uint64_t id)
{
    struct tracked *entry = find_entry(reader, span_of(reader->this_boot), id);

    if (!entry || entry->lease.state == PAST_ENDED)
        return;
    entry->lease.state = PAST_RUNNING;
    entry->lease.until_at = realtime_ms();
    entry->lease.held_ms = since(entry->lease.since_at, entry->lease.until_at);
}

static void take_status(struct reader *reader)
{
    const struct past *past = reader->past;

    for (size_t i = 0; past->status && i < past->status->n_gpus; i++) {
        const Wire__Unit *device = past->status->gpus[i];

        if (device->has_spell)
            take_spell(reader, device->spell);
        for (size_t j = 0; j < device->n_leases; j++) {
            const Wire__Lease *lease = device->leases[j];

            if (lease->state == WIRE__LEASE__STATE__ACTIVE &&
                (!past->own_only || (lease->has_uid && lease->uid == past->uid)))
                take_running(reader, lease, device);
        }
    }
}

static void settle_end(const struct reader *reader, struct tracked *entry)
{
    struct past_lease *lease = &entry->lease;
    bool of_this_boot = json_is(entry->boot, reader->this_boot);

    if (lease->state != PAST_UNRECORDED)
        return;
    if (of_this_boot && lease->until_at >= reader->past->asked_at && lease->until_at <= realtime_ms() + 1000) {
        lease->state = PAST_RUNNING; /* it began after the status was taken */
        return;
    }
    /* If its GPU was cleaned, it had ended, and only the record of that is lost. */
    for (size_t i = 0; i < lease->gpu_count; i++)
        if (lease->gpus[i].handled_at)
            return;
    if (of_this_boot)
        return;
    lease->state = PAST_REBOOTED;
    lease->until_at = entry->boot_end_at;
    lease->held_ms = entry->granted_uptime_ms && entry->boot_end_uptime_ms
                         ? since(entry->granted_uptime_ms, entry->boot_end_uptime_ms)
                         : since(lease->since_at, lease->until_at);
}

/* Whether the lease can be printed: no more of its records will come, and older leases have had a round to end in. */
static bool may_leave(const struct reader *reader, const struct tracked *entry)
{
    bool complete = !entry->lease.command || entry->lease.has_exit_status;

    if (entry->first_round == reader->round)
        return false;
    if (entry->lease.state != PAST_ENDED)
        return entry->boot_end_at && !json_is(entry->boot, reader->this_boot) && !json_is(entry->boot, reader->boot);
    for (size_t i = 0; i < entry->use_count; i++)
        complete &= !entry->uses[i].entry;
    return complete || entry->last_round < reader->round;
}

static int by_beginning(const void *first, const void *second)
{
    const struct past_lease *left = &(*(struct tracked *const *)first)->lease;
    const struct past_lease *right = &(*(struct tracked *const *)second)->lease;

    return left->since_at != right->since_at ? compare_numbers(left->since_at, right->since_at)
                                             : compare_numbers(left->id, right->id);
}

static void free_entry(struct reader *reader, struct tracked *entry)
{
    struct arena arena = entry->arena;

    assert(entry->use_count <= entry->lease.gpu_count);
    for (size_t i = 0; i < entry->use_count; i++)
        end_use(&entry->uses[i]);
    if (find_entry(reader, entry->boot, entry->lease.id) == entry)
        tdelete(entry, &reader->latest, by_id);
    arena_free(&arena);
}

static void move_window(struct reader *reader)
{
    size_t kept = 0;

    if (reader->count > 0)
        qsort(reader->window, reader->count, sizeof(struct tracked *), by_beginning);
    for (size_t i = 0; i < reader->count; i++) {
        struct tracked *entry = reader->window[i];

        if (!reader->done && !may_leave(reader, entry)) {
            reader->window[kept++] = entry;
            continue;
        }
        settle_end(reader, entry);
        if (reader->visitor->lease)
            reader->visitor->lease(reader->visitor->context, &entry->lease);
        free_entry(reader, entry);
    }
    reader->count = kept;
    reader->round++;
}

static int read_records(struct reader *reader, FILE *file)
{
    char *line = NULL;
    size_t size = 0;
    size_t round_bytes = 0;
    int r = 0;

    for (ssize_t length; !reader->done && !ferror(stdout) && (length = getline(&line, &size, file)) > 0;) {
        if (!record_parse((struct json_span){line, (size_t)length}, &reader->record)) {
            reader->past->skipped_lines++;
            continue;
        }
        r = take_record(reader);
        round_bytes += (size_t)length;
        if (round_bytes >= ROUND_BYTES && !reader->done) {
            move_window(reader);
            round_bytes = 0;
        }
    }
    free(line);
    if (reader->done || ferror(stdout))
        return r;
    return client_fail(-EBUSY, "the history broke off, as when gpuvaletd restarts, and what is shown is not all of it; "
                               "try again");
}

int past_read(struct past *past, int fd, const struct past_visitor *visitor)
{
    FILE *file = fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "r");
    char buffer[READ_BYTES];

    if (!file)
        return client_fail(-errno, "cannot read the history: %m");

    struct reader reader = {.past = past, .visitor = visitor};
    (void)setvbuf(file, buffer, _IOFBF, sizeof(buffer));
    (void)file_read(reader.this_boot, sizeof(reader.this_boot), "/proc/sys/kernel/random/boot_id");
    past->first_at = past->skipped_lines = 0;
    int r = read_records(&reader, file);
    fclose(file);
    end_boot(&reader);
    if (r == 0 && reader.done) {
        take_status(&reader);
        move_window(&reader);
    }
    while (reader.count > 0)
        free_entry(&reader, reader.window[--reader.count]);
    free(reader.window);
    tdestroy(reader.devices, free);
    return r;
}

int past_ask(struct past *past, Wire__HistoryQuery *query, struct reply *reply)
{
    Wire__Request request = WIRE__REQUEST__INIT;

    request.body_case = WIRE__REQUEST__BODY_HISTORY;
    request.history = query;
    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), reply);
    if (r < 0)
        return r;
    if (reply->fds.count != 1)
        return client_fail(-EPROTO, "gpuvaletd sent no history; check that it is as new as this command");
    past->own_only = !reply->message->admin;
    past->uid = reply->message->uid;
    return 0;
}

const char *past_state_word(enum past_state state)
{
    static const char *const words[] = {[PAST_ENDED] = "ended",
                                        [PAST_RUNNING] = "running",
                                        [PAST_REBOOTED] = "rebooted",
                                        [PAST_UNRECORDED] = "unrecorded"};

    return words[state];
}
