/* The event loop queues lines and one thread writes them. That thread never allocates, so a process forked at any
 * moment finds the allocator's locks free. */
#include "daemon/report/history_feed.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/store/history_disk.h"
#include "daemon/store/history_line.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <time.h>

enum {
    BATCH_SIZE = 1 << 20,
    CATCH_UP_MS = 250,
    CLOSE_MS = 3000,
};

struct batch {
    size_t length;
    char bytes[BATCH_SIZE];
};

struct history {
    char boot[40];
    pthread_t writer;
    pthread_mutex_t lock; /* never held across a call that may wait for the disk */
    pthread_cond_t changed;
    struct history_disk disk; /* the writer's alone */
    int rotations;
    uint64_t max_bytes;
    int result;
    bool closing;
    bool behind;              /* some line is not written yet */
    struct timespec catch_up; /* when a sound disk would have taken them all */
    struct batch *filling;
    struct batch batches[2];
};

static struct timespec time_after(long milliseconds)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    long long nanoseconds = time.tv_nsec + milliseconds * 1000000LL;
    return (struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

static int write_batch(struct history *history, const struct batch *batch, uint64_t max_bytes)
{
    const char *end = batch->bytes + batch->length;
    int r = 0;

    for (const char *line = batch->bytes, *next; line < end; line = next) {
        next = (const char *)rawmemchr(line, '\n') + 1;
        uint64_t number = history->disk.last_number;
        int result = history_disk_append(&history->disk, line, (size_t)(next - line), max_bytes);
        if (history->disk.last_number != number)
            (void)eventfd_write(history->rotations, 1);
        if (result < 0)
            r = result;
    }
    return r;
}

/* Gives back the pages that a burst took. */
static void shrink(struct batch *batch)
{
    size_t page = (size_t)getpagesize();
    size_t kept = page + -(uintptr_t)batch->bytes % page;

    if (batch->length > kept)
        (void)madvise(batch->bytes + kept, (BATCH_SIZE - kept) / page * page, MADV_DONTNEED);
}

static void *run_writer(void *context)
{
    struct history *history = context;

    pthread_mutex_lock(&history->lock);
    while (history->behind || !history->closing) {
        struct batch *batch = history->filling;
        uint64_t max_bytes = history->max_bytes;

        if (!history->behind) {
            pthread_cond_wait(&history->changed, &history->lock);
            continue;
        }
        history->filling = &history->batches[batch == &history->batches[0]];
        pthread_mutex_unlock(&history->lock);
        int result = write_batch(history, batch, max_bytes);
        shrink(batch);
        pthread_mutex_lock(&history->lock);
        if (result < 0)
            history->result = result;
        batch->length = 0;
        history->behind = history->filling->length > 0;
        pthread_cond_broadcast(&history->changed);
    }
    pthread_mutex_unlock(&history->lock);
    return NULL;
}

static int start_writer(struct history *history)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int r = pthread_create(&history->writer, NULL, run_writer, history);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -r;
}

static void history_free(struct history *history)
{
    scope_close(&history->disk.directory);
    scope_close(&history->disk.newest);
    scope_close(&history->rotations);
    free(history);
}

int history_open(const char *directory, uint64_t max_bytes, struct history **history, struct error *error)
{
    struct history *fresh = calloc(1, sizeof(*fresh));

    if (!fresh)
        return error_set(error, -ENOMEM, "cannot keep the history: %m");
    pthread_mutex_init(&fresh->lock, NULL);
    pthread_cond_init(&fresh->changed, NULL);
    fresh->max_bytes = max_bytes;
    fresh->filling = &fresh->batches[0];
    file_read(fresh->boot, sizeof(fresh->boot), "/proc/sys/kernel/random/boot_id");

    int result = history_disk_open(&fresh->disk, directory);
    fresh->rotations = eventfd(fresh->disk.last_number > 0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (result == 0)
        result = fresh->rotations < 0 ? -errno : start_writer(fresh);
    if (result < 0) {
        history_free(fresh);
        return error_set(error, result, "cannot keep the history in %s: %m; check that directory and its files",
                         directory);
    }
    *history = fresh;
    return 0;
}

void history_set_size(struct history *history, uint64_t max_bytes)
{
    pthread_mutex_lock(&history->lock);
    history->max_bytes = max_bytes;
    pthread_mutex_unlock(&history->lock);
}

static int enqueue(struct history *history, const char *line, size_t length)
{
    struct batch *batch = history->filling;

    if (length > BATCH_SIZE - batch->length)
        return -ENOBUFS;
    memcpy(batch->bytes + batch->length, line, length);
    batch->length += length;
    if (!history->behind)
        history->catch_up = time_after(CATCH_UP_MS);
    history->behind = true;
    return 0;
}

int history_append(struct history *history, const struct history_entry *entry)
{
    AUTO_FREE char *line = history_line(entry, history->boot);

    if (!line)
        return -ENOMEM;
    pthread_mutex_lock(&history->lock);
    int result = enqueue(history, line, strlen(line));
    if (result == 0) {
        result = history->result;
        history->result = 0;
    }
    pthread_mutex_unlock(&history->lock);
    pthread_cond_broadcast(&history->changed);
    return result;
}

static void await_writer(struct history *history, struct timespec deadline)
{
    while (history->behind &&
           pthread_cond_clockwait(&history->changed, &history->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
}

bool history_is_catching_up(struct history *history)
{
    struct timespec now = time_after(0);

    pthread_mutex_lock(&history->lock);
    bool behind = history->behind;
    struct timespec until = history->catch_up;
    pthread_mutex_unlock(&history->lock);
    return behind && (now.tv_sec != until.tv_sec ? now.tv_sec < until.tv_sec : now.tv_nsec < until.tv_nsec);
}

int history_rotation_fd(const struct history *history)
{
    return history->rotations;
}

const char *history_boot(const struct history *history)
{
    return history->boot;
}

void history_close(struct history *history)
{
    if (!history)
        return;
    pthread_mutex_lock(&history->lock);
    history->closing = true;
    pthread_cond_broadcast(&history->changed);
    await_writer(history, time_after(CLOSE_MS));
    bool stuck = history->behind;
    pthread_mutex_unlock(&history->lock);
    if (stuck) {
        pthread_detach(history->writer); /* it keeps the memory */
        return;
    }
    pthread_join(history->writer, NULL);
    history_free(history);
}
