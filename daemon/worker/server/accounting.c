#include "daemon/worker/server/accounting.h"

#include "common/base/scope.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>

enum {
    HOST_ACCOUNT = 0,
    STALE_PART = 64, /* with many buffers, recount only once 1/64 of the bytes has been freed */
};

int accounting_open(struct accounting *accounting, const struct kfd *kfd, const struct worker_start *start,
                    struct error *error)
{
    char path[64];

    memset(accounting, 0, sizeof(*accounting));
    accounting->watch_fd = epoll_create1(EPOLL_CLOEXEC);
    if (accounting->watch_fd < 0)
        return error_set(error, -errno, "cannot start to count memory: %m");
    TEXT_FORMAT(path, "/proc/self/fdinfo/%d", accounting->watch_fd);
    accounting->watched = fopen(path, "re");
    if (!accounting->watched)
        return error_set(error, -errno, "cannot count memory through %s: %m", path);
    int r = quota_init(&accounting->quota, kfd, &start->limits, error);
    accounting->has_record = start->accounted;
    if (r < 0 || !start->accounted)
        return r;
    return usage_view_open(&accounting->usage_view, USAGE_TABLE_FD, start->usage_row, error);
}

static size_t account_of(const struct accounting *accounting, const struct kfd_gpu *gpu, enum memory_kind kind)
{
    return kind == MEMORY_VRAM && !accounting->quota.vram_is_gtt ? 1 + (size_t)(gpu - gpu->kfd->gpus) : HOST_ACCOUNT;
}

static enum resource resource_of(size_t account)
{
    return account == HOST_ACCOUNT ? RESOURCE_HOST_MEMORY : RESOURCE_VRAM;
}

static void charge(struct usage *usage, size_t account, uint64_t size)
{
    usage->bytes[account] += size;
    usage->buffers++;
}

static uint64_t bytes_in_use(const struct accounting *accounting, size_t account)
{
    return accounting->exported.bytes[account] + accounting->imported.bytes[account] +
           accounting->reserved.bytes[account];
}

/* An epoll set holds no reference to its files, and its fdinfo lists each file until the last reference in any process
 * is gone. Without the flush, stdio could serve the seek from its stale buffer. */
static int rewind_list(FILE *list)
{
    return fflush(list) != 0 || fseek(list, 0, SEEK_SET) != 0 ? -errno : 0;
}

static uint64_t field_of(const char *line, const char *name)
{
    const char *found = strstr(line, name);

    return found ? strtoull(found + strlen(name), NULL, 16) : 0;
}

static int recount(struct accounting *accounting)
{
    bool exists[MEMORY_RECORD_ENTRIES] = {false};
    char line[256];
    int r = rewind_list(accounting->watched);

    if (r < 0)
        return r;
    while (fgets(line, sizeof(line), accounting->watched))
        if (strstr(line, " data:"))
            exists[field_of(line, " data:") % MEMORY_RECORD_ENTRIES] = true;
    if (ferror(accounting->watched))
        return -EIO;
    accounting->exported = (struct usage){0};
    accounting->freed_bytes = 0;
    for (size_t i = 0; i < MEMORY_RECORD_ENTRIES; i++)
        if (exists[i])
            charge(&accounting->exported, accounting->accounts[i], accounting->record[i].size);
        else
            accounting->record[i].inode = 0;
    return 0;
}

bool accounting_still_exists(struct accounting *accounting, uint64_t inode)
{
    char line[256];

    if (rewind_list(accounting->watched) < 0)
        return true;
    while (fgets(line, sizeof(line), accounting->watched))
        if (field_of(line, " ino:") == inode)
            return true;
    return ferror(accounting->watched);
}

static bool fits(const struct accounting *accounting, const struct kfd_gpu *gpu, enum resource resource, uint64_t own,
                 uint64_t more, struct allowance *allowance)
{
    struct other_usage use = usage_view_others(&accounting->usage_view, resource);

    *allowance =
        (struct allowance){quota_limit(&accounting->quota, gpu, resource, use.other_users), use.same_user + own};
    return allowance->used + more <= allowance->limit;
}

/* Checks, publishes, and checks again in case another worker has claimed at the same time. The first check keeps a
 * request that is too large from lowering the neighbours' limits for a moment. */
static bool claim(const struct accounting *accounting, const struct kfd_gpu *gpu, enum resource resource, uint64_t own,
                  uint64_t more, struct allowance *allowance)
{
    if (!fits(accounting, gpu, resource, own, more, allowance))
        return false;
    usage_view_publish(&accounting->usage_view, resource, own + more);
    return fits(accounting, gpu, resource, own, more, allowance);
}

static int reserve(struct accounting *accounting, const struct kfd_gpu *gpu, size_t account, uint64_t size,
                   uint32_t dmabufs, struct error *error)
{
    static const char advice[] = "a freed buffer counts until its dma-buf is closed and unmapped everywhere";
    uint32_t buffers = accounting->exported.buffers + accounting->imported.buffers;
    uint64_t whole_size = size < QUOTA_MAX ? memory_round(size) : QUOTA_MAX + 1;
    struct allowance allowance;

    if (buffers + dmabufs > ACCOUNTING_DMABUF_MAX)
        return error_set(error, -EDQUOT, "too many buffers: the limit is %d and %u are in use (%s)",
                         ACCOUNTING_DMABUF_MAX, buffers, advice);
    if (!claim(accounting, gpu, resource_of(account), bytes_in_use(accounting, account), whole_size, &allowance))
        return error_set(error, -EDQUOT,
                         "cannot allocate %" PRIu64 " bytes of %s: the limit is %" PRIu64 " bytes and %" PRIu64
                         " are in use by this user's leases, ended ones too (%s)",
                         size, account == HOST_ACCOUNT ? "GTT or host memory" : "VRAM", allowance.limit, allowance.used,
                         advice);
    charge(&accounting->reserved, account, whole_size);
    return 0;
}

int accounting_reserve(struct accounting *accounting, const struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size,
                       uint32_t dmabufs, struct error *error)
{
    if (reserve(accounting, gpu, account_of(accounting, gpu, kind), size, dmabufs, error) == 0)
        return 0;
    int r = recount(accounting);
    if (r < 0)
        return error_set(error, r, "cannot count the memory in use through /proc/self/fdinfo: %m");
    return reserve(accounting, gpu, account_of(accounting, gpu, kind), size, dmabufs, error);
}

int accounting_reserve_queue(struct accounting *accounting, const struct kfd_gpu *gpu, enum resource engine,
                             uint64_t count, struct error *error)
{
    struct allowance allowance;

    if (claim(accounting, gpu, engine, count, 1, &allowance))
        return 0;
    return error_set(error, -EDQUOT,
                     "too many queues on this GPU: the limit is %" PRIu64 " and %" PRIu64
                     " are in use by this user's leases",
                     allowance.limit, allowance.used);
}

struct allowance accounting_memory_allowance(struct accounting *accounting, const struct kfd_gpu *gpu,
                                             enum memory_kind kind)
{
    size_t account = account_of(accounting, gpu, kind);
    struct allowance allowance;

    (void)recount(accounting);
    (void)fits(accounting, gpu, resource_of(account), bytes_in_use(accounting, account), 0, &allowance);
    return allowance;
}

uint64_t accounting_queue_limit(const struct accounting *accounting, const struct kfd_gpu *gpu, enum resource engine)
{
    struct allowance allowance;

    (void)fits(accounting, gpu, engine, 0, 0, &allowance);
    return allowance.limit;
}

void accounting_note_free(struct accounting *accounting, uint64_t size)
{
    accounting->freed_bytes += size;
}

/* A recount reads a line for each buffer. With thousands of buffers, one after every free would take seconds. */
static bool count_is_stale(const struct accounting *accounting)
{
    uint64_t bytes = 0;

    for (size_t account = 0; account < ACCOUNTING_ACCOUNTS; account++)
        bytes += accounting->exported.bytes[account];
    return accounting->freed_bytes > (accounting->exported.buffers > STALE_PART ? bytes / STALE_PART : 0);
}

void accounting_publish(struct accounting *accounting)
{
    if (count_is_stale(accounting))
        (void)recount(accounting);
    accounting->reserved = (struct usage){0};
    /* Other workers read the VRAM only of a shared lease, which has one GPU. */
    for (size_t account = 0; account <= 1; account++)
        usage_view_publish(&accounting->usage_view, resource_of(account), bytes_in_use(accounting, account));
}

static int find_free_entry(const struct accounting *accounting)
{
    for (int i = 0; i < MEMORY_RECORD_ENTRIES; i++)
        if (accounting->record[i].inode == 0)
            return i;
    return -ENOSPC;
}

static int watch(struct accounting *accounting, int dmabuf, size_t account, struct memory_entry entry)
{
    int index = find_free_entry(accounting);
    struct stat file;

    if (index < 0 && recount(accounting) == 0)
        index = find_free_entry(accounting);
    if (index < 0 || fstat(dmabuf, &file) < 0)
        return index < 0 ? index : -errno;
    entry.inode = file.st_ino;
    entry.resource = resource_of(account);
    if (accounting->has_record &&
        pwrite(MEMORY_RECORD_FD, &entry, sizeof(entry), (off_t)index * (off_t)sizeof(entry)) != sizeof(entry))
        return -ENOSPC;
    /* No events: polling a dma-buf for any would wait on its fences, which evicts our queues. */
    if (epoll_ctl(accounting->watch_fd, EPOLL_CTL_ADD, dmabuf, &(struct epoll_event){.data.u64 = (uint64_t)index}) < 0)
        return -errno;
    accounting->record[index] = entry;
    accounting->accounts[index] = (uint8_t)account;
    charge(&accounting->exported, account, entry.size);
    return 0;
}

int accounting_watch(struct accounting *accounting, int dmabuf)
{
    return watch(accounting, dmabuf, HOST_ACCOUNT, (struct memory_entry){0});
}

int accounting_export(struct accounting *accounting, const struct memory *memory, struct error *error)
{
    AUTO_CLOSE int dmabuf = memory_export(memory, error);

    if (dmabuf < 0)
        return dmabuf;
    int r =
        watch(accounting, dmabuf, account_of(accounting, memory->gpu, memory->kind),
              (struct memory_entry){.size = memory->size, .gpu_id = memory->kind == MEMORY_VRAM ? memory->gpu->id : 0});
    if (r < 0)
        return error_set(error, r, "cannot keep count of a dma-buf: %m%s", r == -ENOSPC ? "; is /run full?" : "");
    return fd_take(&dmabuf);
}

void accounting_add_import(struct accounting *accounting, const struct memory *memory)
{
    charge(&accounting->imported, account_of(accounting, memory->gpu, memory->kind), memory->size);
}

void accounting_remove_import(struct accounting *accounting, const struct memory *memory)
{
    assert(accounting->imported.buffers > 0);
    accounting->imported.bytes[account_of(accounting, memory->gpu, memory->kind)] -= memory->size;
    accounting->imported.buffers--;
}

/* KFD keeps a buffer's dma-buf for as long as the buffer. */
int accounting_count(struct accounting *accounting, const struct memory *memory, struct error *error)
{
    AUTO_CLOSE int dmabuf = accounting_export(accounting, memory, error);

    return dmabuf < 0 ? dmabuf : 0;
}
