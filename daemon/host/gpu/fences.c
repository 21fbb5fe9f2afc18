#include "daemon/host/gpu/fences.h"

#include "common/base/backoff.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/isolation_values.h"

#include <ctype.h>
#include <string.h>

enum {
    RING_MAX = 256,
    FENCE_INFO_SIZE = RING_MAX * 400,
    LONGEST_PAUSE_MS = 100,
};

struct ring {
    char name[32];
    uint32_t signaled;
    uint32_t emitted;
    bool has_emitted;
};

struct rings {
    size_t count;
    struct ring list[RING_MAX];
};

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* amdgpu_debugfs_fence_info_show. A ring's second "Last emitted" is that of its trailing fence. */
static int parse_line(const char *line, struct rings *rings)
{
    struct ring *ring = rings->count ? &rings->list[rings->count - 1] : NULL;
    const char *signaled = after(line, "Last signaled fence ");
    const char *emitted = after(line, "Last emitted ");
    const char *bracket = strchr(line, '(');

    if (after(line, "--- ring ") && bracket) {
        if (rings->count == RING_MAX)
            return -E2BIG;
        ring = &rings->list[rings->count++];
        *ring = (struct ring){0};
        TEXT_FORMAT(ring->name, "%.*s", (int)strcspn(bracket + 1, ")"), bracket + 1);
    } else if (ring && signaled) {
        ring->signaled = (uint32_t)strtoul(signaled, NULL, 16);
    } else if (ring && emitted && !ring->has_emitted) {
        ring->emitted = (uint32_t)strtoul(emitted, NULL, 16);
        ring->has_emitted = true;
    }
    return 0;
}

/* Newer kernels name the directory by address, and keep a link by minor. */
static ssize_t read_fence_info(const char *root, const struct gpu *gpu, char *text)
{
    ssize_t length = file_read(text, FENCE_INFO_SIZE, "%s/sys/kernel/debug/dri/%s/amdgpu_fence_info", root, gpu->pci);

    if (length == -ENOENT && gpu->node_count > 0)
        length =
            file_read(text, FENCE_INFO_SIZE, "%s/sys/kernel/debug/dri/%u/amdgpu_fence_info", root, gpu->nodes[0].minor);
    return length;
}

static int rings_read(const char *root, const struct gpu *gpu, struct rings *rings)
{
    AUTO_FREE char *text = malloc(FENCE_INFO_SIZE);
    int r = 0;

    rings->count = 0;
    if (!text)
        return -ENOMEM;
    ssize_t length = read_fence_info(root, gpu, text);
    if (length < 0)
        return (int)length;
    for (char *rest = text; rest && !r;)
        r = parse_line(strsep(&rest, "\n"), rings);
    for (size_t i = 0; !r && i < rings->count; i++)
        r = rings->list[i].has_emitted ? 0 : -EBADMSG;
    return length > 0 && rings->count == 0 ? -EBADMSG : r;
}

/* Which engine of its kind runs a ring, or -1 for another kind: "comp_DIE.…", and "sdma…" in the order listed. */
static int compute_engine(const struct rings *rings, size_t index)
{
    const char *die = after(rings->list[index].name, "comp_");

    return die && isdigit((unsigned char)die[0]) && die[1] == '.' ? die[0] - '0' : -1;
}

static int sdma_engine(const struct rings *rings, size_t index)
{
    int engine = 0;

    for (size_t i = 0; i < index; i++)
        engine += after(rings->list[i].name, "sdma") != NULL;
    return after(rings->list[index].name, "sdma") ? engine : -1;
}

/* __aqua_vanjaram_get_xcp_ip_info deals engines out in equal runs. Returns -1 for a ring of another kind. */
static int owner_of(const struct rings *rings, size_t index, int (*engine_of)(const struct rings *, size_t),
                    int partition_count)
{
    int engine = engine_of(rings, index);
    int last = engine;

    if (engine < 0)
        return -1;
    for (size_t i = 0; i < rings->count; i++) {
        int other = engine_of(rings, i);
        last = other > last ? other : last;
    }
    return engine / (last / partition_count + 1);
}

/* A ring whose partition is not known, such as a video ring, counts for all. */
static bool concerns(const struct rings *rings, size_t index, const struct partition *partition, int partition_count)
{
    const char *name = rings->list[index].name;

    /* The driver's own control rings run no client's work. */
    if (after(name, "kiq_") || after(name, "mes_"))
        return false;
    if (partition_count <= 1)
        return true;
    int owner = owner_of(rings, index, compute_engine, partition_count);
    if (owner < 0)
        owner = owner_of(rings, index, sdma_engine, partition_count);
    return owner < 0 || owner == (int)partition->index;
}

/* Only work that was there at the start counts, so a busy neighbour on a shared ring cannot keep us waiting. */
static const struct ring *first_unfinished(const struct rings *start, const struct rings *now,
                                           const struct partition *partition, int partition_count)
{
    for (size_t i = 0; i < start->count; i++) {
        if ((int32_t)(now->list[i].signaled - start->list[i].emitted) < 0 &&
            concerns(start, i, partition, partition_count))
            return &start->list[i];
    }
    return NULL;
}

/* The driver's own count, since KFD may list fewer partitions than there are. */
static int count_partitions(const char *root, const struct gpu *gpu)
{
    int values[PARTITION_MAX];

    return gpu->partitioned ? isolation_values_read(root, gpu->pci, values) : 1;
}

int fences_count(const char *root, const struct gpu *gpu, const struct partition *partition, uint64_t *count)
{
    struct rings rings;
    int r = rings_read(root, gpu, &rings);
    int partition_count = count_partitions(root, gpu);

    *count = 0;
    for (size_t i = 0; r == 0 && i < rings.count; i++)
        if (!after(rings.list[i].name, "sdma") && !after(rings.list[i].name, "page") &&
            concerns(&rings, i, partition, partition_count))
            *count += rings.list[i].emitted;
    return r;
}

int fences_wait(const char *root, const struct gpu *gpu, const struct partition *partition, uint64_t timeout_ms,
                struct error *error)
{
    struct rings start;
    struct backoff backoff = backoff_start(timeout_ms, LONGEST_PAUSE_MS);
    int r = rings_read(root, gpu, &start);
    int partition_count = count_partitions(root, gpu);
    struct rings now = start;

    /* The kernel offers nothing to wait on for another client's fence. */
    while (!r) {
        const struct ring *busy = first_unfinished(&start, &now, partition, partition_count);
        if (!busy)
            return 0;
        if (!backoff_wait(&backoff))
            return error_set(error, -ETIMEDOUT, "earlier work is still running on kernel ring %s; see the kernel's log",
                             busy->name);
        r = rings_read(root, gpu, &now);
        if (!r && now.count != start.count)
            r = -ESTALE;
    }
    return error_set(error, r, "cannot read amdgpu_fence_info of %s in debugfs: %m", gpu->pci);
}
