#include "daemon/worker/server/accounting.h"

#include "common/base/scope.h"

#include <inttypes.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>

enum {
    HOST_ACCOUNT = 0,
    STALE_PART = 64, /* of the bytes may have been freed before many buffers are counted afresh */
};

int ledger_open(struct ledger *ledger, const struct kfd *kfd, struct error *error)
{
    char path[64];

    memset(ledger, 0, sizeof(*ledger));
    ledger->watch_fd = epoll_create1(EPOLL_CLOEXEC);
    if (ledger->watch_fd < 0)
        return error_set(error, -errno, "cannot start to count memory: %m");
    TEXT_FORMAT(path, "/proc/self/fdinfo/%d", ledger->watch_fd);
    ledger->watched = fopen(path, "re");
    if (!ledger->watched)
        return error_set(error, -errno, "cannot count memory through %s: %m", path);
    int r = quota_read(&ledger->quota, kfd, error);
    if (r < 0 || !ledger->quota.usage_row)
        return r;
    return share_open(&ledger->share, USAGE_TABLE_FD, ledger->quota.usage_row - 1, error);
}

static size_t account_of(const struct ledger *ledger, const struct kfd_gpu *gpu, enum memory_kind kind)
{
    return kind == MEMORY_VRAM && !ledger->quota.vram_is_gtt ? 1 + (size_t)(gpu - gpu->kfd->gpus) : HOST_ACCOUNT;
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

static uint64_t bytes_in_use(const struct ledger *ledger, size_t account)
{
    return ledger->exported.bytes[account] + ledger->imported.bytes[account] + ledger->admitted.bytes[account];
}

/* An epoll set holds no reference to its files, and lists each until its last one is gone, in whatever process.
 * Without the flush, the seek could stay within what was read last time. */
static int rewind_list(FILE *list)
{
    return fflush(list) != 0 || fseek(list, 0, SEEK_SET) != 0 ? -errno : 0;
}

static uint64_t field_of(const char *line, const char *name)
{
    const char *found = strstr(line, name);

    return found ? strtoull(found + strlen(name), NULL, 16) : 0;
}

static int recount(struct ledger *ledger)
{
    bool exists[MEMORY_RECORD_ENTRIES] = {false};
    char line[256];
    int r = rewind_list(ledger->watched);

    if (r < 0)
        return r;
    while (fgets(line, sizeof(line), ledger->watched))
        if (strstr(line, " data:"))
            exists[field_of(line, " data:") % MEMORY_RECORD_ENTRIES] = true;
    if (ferror(ledger->watched))
        return -EIO;
    ledger->exported = (struct usage){0};
    ledger->freed_bytes = 0;
    for (size_t i = 0; i < MEMORY_RECORD_ENTRIES; i++)
        if (exists[i])
            charge(&ledger->exported, ledger->accounts[i], ledger->book[i].size);
        else
            ledger->book[i].inode = 0;
    return 0;
}

bool ledger_still_exists(struct ledger *ledger, uint64_t inode)
{
    char line[256];

    if (rewind_list(ledger->watched) < 0)
        return true;
    while (fgets(line, sizeof(line), ledger->watched))
        if (field_of(line, " ino:") == inode)
            return true;
    return ferror(ledger->watched);
}

/* `used` is all of the user's. */
struct room {
    uint64_t limit, used;
};

static bool fits(const struct ledger *ledger, const struct kfd_gpu *gpu, enum resource resource, uint64_t own,
                 uint64_t more, struct room *room)
{
    struct share_use use = share_look(&ledger->share, resource);

    *room = (struct room){quota_limit(&ledger->quota, gpu, resource, use.strangers), use.user + own};
    return room->used + more <= room->limit;
}

/* Only what fits is published, or asking for too much would lower the neighbours' limits for a moment. */
static bool claim(const struct ledger *ledger, const struct kfd_gpu *gpu, enum resource resource, uint64_t own,
                  uint64_t more, struct room *room)
{
    if (!fits(ledger, gpu, resource, own, more, room))
        return false;
    share_publish(&ledger->share, resource, own + more);
    return fits(ledger, gpu, resource, own, more, room);
}

static int admit(struct ledger *ledger, const struct kfd_gpu *gpu, size_t account, uint64_t size, uint32_t dmabufs,
                 struct error *error)
{
    static const char advice[] = "a freed buffer counts until its dma-buf is closed and unmapped everywhere";
    uint32_t buffers = ledger->exported.buffers + ledger->imported.buffers;
    uint64_t whole_size = size < QUOTA_MAX ? memory_round(size) : QUOTA_MAX + 1;
    struct room room;

    if (buffers + dmabufs > LEDGER_DMABUF_MAX)
        return error_set(error, -EDQUOT, "too many buffers: the limit is %d and %u are in use (%s)", LEDGER_DMABUF_MAX,
                         buffers, advice);
    if (!claim(ledger, gpu, resource_of(account), bytes_in_use(ledger, account), whole_size, &room))
        return error_set(error, -EDQUOT,
                         "cannot allocate %" PRIu64 " bytes of %s: the limit is %" PRIu64 " bytes and %" PRIu64
                         " are in use by this user's leases, ended ones too (%s)",
                         size, account == HOST_ACCOUNT ? "GTT or host memory" : "VRAM", room.limit, room.used, advice);
    charge(&ledger->admitted, account, whole_size);
    return 0;
}

int ledger_admit(struct ledger *ledger, const struct kfd_gpu *gpu, enum memory_kind kind, uint64_t size,
                 uint32_t dmabufs, struct error *error)
{
    if (admit(ledger, gpu, account_of(ledger, gpu, kind), size, dmabufs, error) == 0)
        return 0;
    int r = recount(ledger);
    if (r < 0)
        return error_set(error, r, "cannot count the memory in use through /proc/self/fdinfo: %m");
    return admit(ledger, gpu, account_of(ledger, gpu, kind), size, dmabufs, error);
}

int ledger_admit_queue(struct ledger *ledger, const struct kfd_gpu *gpu, enum resource engine, uint64_t count,
                       struct error *error)
{
    struct room room;

    if (claim(ledger, gpu, engine, count, 1, &room))
        return 0;
    return error_set(error, -EDQUOT,
                     "too many queues on this GPU: the limit is %" PRIu64 " and %" PRIu64
                     " are in use by this user's leases",
                     room.limit, room.used);
}

void ledger_note_free(struct ledger *ledger, uint64_t size)
{
    ledger->freed_bytes += size;
}

/* A count reads a line for each buffer, which after every free of thousands would take seconds. */
static bool count_is_stale(const struct ledger *ledger)
{
    uint64_t bytes = 0;

    for (size_t account = 0; account < LEDGER_ACCOUNTS; account++)
        bytes += ledger->exported.bytes[account];
    return ledger->freed_bytes > (ledger->exported.buffers > STALE_PART ? bytes / STALE_PART : 0);
}

void ledger_publish(struct ledger *ledger)
{
    if (count_is_stale(ledger))
        (void)recount(ledger);
    ledger->admitted = (struct usage){0};
    /* The others heed the VRAM of a shared lease only, which has one GPU. */
    for (size_t account = 0; account <= 1; account++)
        share_publish(&ledger->share, resource_of(account), bytes_in_use(ledger, account));
}

static int find_free_entry(const struct ledger *ledger)
{
    for (int i = 0; i < MEMORY_RECORD_ENTRIES; i++)
        if (ledger->book[i].inode == 0)
            return i;
    return -ENOSPC;
}

static int watch(struct ledger *ledger, int dmabuf, size_t account, struct memory_entry entry)
{
    int index = find_free_entry(ledger);
    struct stat file;

    if (index < 0 && recount(ledger) == 0)
        index = find_free_entry(ledger);
    if (index < 0 || fstat(dmabuf, &file) < 0)
        return index < 0 ? index : -errno;
    entry.inode = file.st_ino;
    entry.resource = resource_of(account);
    if (ledger->quota.usage_row &&
        pwrite(MEMORY_RECORD_FD, &entry, sizeof(entry), (off_t)index * (off_t)sizeof(entry)) != sizeof(entry))
        return -ENOSPC;
    /* No events: polling a dma-buf for any would wait on its fences, which evicts our queues. */
    if (epoll_ctl(ledger->watch_fd, EPOLL_CTL_ADD, dmabuf, &(struct epoll_event){.data.u64 = (uint64_t)index}) < 0)
        return -errno;
    ledger->book[index] = entry;
    ledger->accounts[index] = (uint8_t)account;
    charge(&ledger->exported, account, entry.size);
    return 0;
}

int ledger_watch(struct ledger *ledger, int dmabuf)
{
    return watch(ledger, dmabuf, HOST_ACCOUNT, (struct memory_entry){0});
}

int ledger_export(struct ledger *ledger, const struct memory *memory, struct error *error)
{
    AUTO_CLOSE int dmabuf = memory_export(memory, error);

    if (dmabuf < 0)
        return dmabuf;
    int r =
        watch(ledger, dmabuf, account_of(ledger, memory->gpu, memory->kind),
              (struct memory_entry){.size = memory->size, .gpu_id = memory->kind == MEMORY_VRAM ? memory->gpu->id : 0});
    if (r < 0)
        return error_set(error, r, "cannot keep count of a dma-buf: %m%s", r == -ENOSPC ? "; is /run full?" : "");
    return fd_take(&dmabuf);
}

void ledger_hold(struct ledger *ledger, const struct memory *memory)
{
    charge(&ledger->imported, account_of(ledger, memory->gpu, memory->kind), memory->size);
}

void ledger_let_go(struct ledger *ledger, const struct memory *memory)
{
    ledger->imported.bytes[account_of(ledger, memory->gpu, memory->kind)] -= memory->size;
    ledger->imported.buffers--;
}

/* KFD keeps a buffer's dma-buf for as long as the buffer. */
int ledger_count(struct ledger *ledger, const struct memory *memory, struct error *error)
{
    AUTO_CLOSE int dmabuf = ledger_export(ledger, memory, error);

    return dmabuf < 0 ? dmabuf : 0;
}
