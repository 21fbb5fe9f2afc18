/* kfd-smoke: the worker's own KFD code, step by step and without a daemon. */
#include "common/base/scope.h"
#include "common/probe/topology.h"
#include "daemon/worker/kfd/clear.h"
#include "daemon/worker/kfd/queue.h"
#include "daemon/worker/relay/relay.h"
#include "daemon/worker/smoke/scrub.h"
#include "daemon/worker/smoke/vector_add.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sysexits.h>

/* A step that passes leaves what it found in `error`. */
#define FOUND(error, ...) (TEXT_FORMAT((error)->text, __VA_ARGS__), 0)

enum {
    SIZE = SDMA_PACKET_SPAN + (64 << 10), /* more than one packet */
    WORDS = SIZE / 4,
    INTERRUPT_TIMEOUT_MS = 10000,
    FILL_PATTERN = 0x5a17c3e9,
    WRAP_COPIES = 200, /* a few times round the smallest ring */
};

static const char usage[] =
    "Usage: kfd-smoke [GPU_ID] [TEST]...\n"
    "Tries KFD on the first GPU that this process may use, or on the one with that id in\n"
    "/sys/class/kfd/kfd/topology/nodes/*/gpu_id. It needs no daemon. The tests are:\n"
    "  copy        copies and fills memory\n"
    "  vector-add  runs a kernel\n"
    "  canary      leaves a pattern in LDS and registers, and looks for it from another process\n"
    "  scrub       does the same, clears LDS and vector registers, and looks again\n";

struct smoke {
    uint32_t gpu_id;
    struct kfd kfd;
    struct queue queue;
    struct memory source, vram, result;
    uint32_t *source_words, *result_words;
};

static int first_gpu(uint32_t *gpu_id, struct error *error)
{
    uint32_t indexes[TOPOLOGY_NODE_MAX];
    struct topology_node node;
    int count = topology_list("", indexes);
    bool hidden = false;

    if (count < 0)
        return error_set(error, count, "cannot read KFD's topology: %m; is the amdgpu driver loaded?");
    for (int i = 0; i < count; i++) {
        int r = topology_node_read("", indexes[i], &node);
        hidden = hidden || r == -EPERM;
        if (r == 0 && node.gpu_id != 0) {
            *gpu_id = node.gpu_id;
            return 0;
        }
    }
    return error_set(error, -ENODEV, "%s",
                     hidden ? "a device filter hides every GPU from this process; try: gpuvalet run -- kfd-smoke"
                            : "KFD lists no GPU");
}

static int read_topology(struct smoke *smoke, struct error *error)
{
    const struct kfd_gpu *gpu = &smoke->kfd.gpus[0];
    int r = smoke->gpu_id == 0 ? first_gpu(&smoke->gpu_id, error) : 0;

    if (r == 0)
        r = kfd_add_gpu(&smoke->kfd, smoke->gpu_id, error);
    if (r < 0)
        return r;
    return FOUND(error, "GPU id %u, %s, renderD%u, SDMA %u, %" PRIu64 " MiB, %s BAR", gpu->id, gpu->shape.target,
                 gpu->render_minor, gpu->sdma_version, gpu->vram_bytes >> 20, gpu->large_bar ? "large" : "small");
}

static int open_kfd(struct smoke *smoke, struct error *error)
{
    int r = kfd_open(&smoke->kfd, error);

    return r < 0 ? r : FOUND(error, "version 1.%u, XNACK off", smoke->kfd.minor_version);
}

static int acquire(struct smoke *smoke, struct error *error)
{
    int r = kfd_acquire_gpus(&smoke->kfd, error);

    return r < 0 ? r : FOUND(error, "taken from /dev/dri/renderD%u", smoke->kfd.gpus[0].render_minor);
}

static int open_events(struct smoke *smoke, struct error *error)
{
    int r = events_open(&smoke->kfd, error);

    return r < 0 ? r : FOUND(error, "signal page, fault and reset events");
}

static int create_queue(struct smoke *smoke, struct error *error)
{
    int r = queue_create(&smoke->queue, &smoke->kfd.gpus[0], (uint32_t)memory_round(SDMA_RING_MIN), error);

    return r < 0 ? r : FOUND(error, "SDMA, with a ring of %u bytes", smoke->queue.ring.size);
}

/* Waits for the interrupt even if the fence comes first. */
static int interrupt(struct smoke *smoke, struct error *error)
{
    struct queue *queue = &smoke->queue;
    const struct sdma_pointers *pointers = queue->ring.pointers;

    if (!sdma_write_batch(&queue->ring, &(struct sdma_job){.kind = SDMA_PACKETS}))
        return error_set(error, -EIO, "a new ring has no room");
    hardware_doorbell_write(queue->doorbell, pointers->write);
    int r = event_wait(&smoke->kfd, &queue->event, INTERRUPT_TIMEOUT_MS, error);
    if (r == 0 && pointers->fence != 1)
        r = error_set(error, -EIO, "the interrupt came without the fence");
    if (r < 0)
        return error_set(error, r, "%s (write pointer %" PRIu64 ", read pointer %" PRIu64 ", fence %u)", error->text,
                         pointers->write, pointers->read, pointers->fence);
    return FOUND(error, "an empty batch wrote its fence and raised an interrupt");
}

static int allocate(struct smoke *smoke, struct error *error)
{
    struct kfd_gpu *gpu = &smoke->kfd.gpus[0];
    int r = memory_allocate(&smoke->source, gpu, MEMORY_CONTROL, SIZE, error);

    if (r == 0)
        r = memory_allocate(&smoke->result, gpu, MEMORY_CONTROL, SIZE, error);
    if (r == 0)
        r = clear_allocate_vram(&smoke->vram, gpu, SIZE, error);
    smoke->source_words = smoke->source.bytes;
    smoke->result_words = smoke->result.bytes;
    return r < 0 ? r : FOUND(error, "two GTT buffers and one in VRAM, of %d bytes each", SIZE);
}

static struct sdma_job copy_job(const struct memory *to, const struct memory *from, uint64_t offset, uint64_t size)
{
    return (struct sdma_job){
        .kind = SDMA_COPY, .to = to->address + offset, .from = from->address + offset, .size = size};
}

static void expect(struct smoke *smoke, uint32_t first, uint32_t step)
{
    for (uint32_t i = 0; i < WORDS; i++) {
        smoke->source_words[i] = first + i * step;
        smoke->result_words[i] = ~smoke->source_words[i];
    }
}

static int compare(const uint32_t *got, const uint32_t *wanted, size_t words, struct error *error)
{
    for (size_t i = 0; i < words; i++)
        if (got[i] != wanted[i])
            return error_set(error, -EIO, "the word at byte %zu is 0x%08x, not 0x%08x", 4 * i, got[i], wanted[i]);
    return FOUND(error, "%zu bytes match", 4 * words);
}

static int read_back(struct smoke *smoke, struct error *error)
{
    int r = queue_run(&smoke->queue, copy_job(&smoke->result, &smoke->vram, 0, SIZE), error);

    return r < 0 ? r : compare(smoke->result_words, smoke->source_words, WORDS, error);
}

static int check_zeroed(struct smoke *smoke, struct error *error)
{
    expect(smoke, 0, 0);
    return read_back(smoke, error);
}

static int fill(struct smoke *smoke, struct error *error)
{
    struct sdma_job job = {.kind = SDMA_FILL, .to = smoke->vram.address, .pattern = FILL_PATTERN, .size = SIZE};

    expect(smoke, FILL_PATTERN, 0);
    int r = queue_run(&smoke->queue, job, error);
    return r < 0 ? r : read_back(smoke, error);
}

static int copy(struct smoke *smoke, struct error *error)
{
    expect(smoke, 1, 2654435761U);
    int r = queue_run(&smoke->queue, copy_job(&smoke->vram, &smoke->source, 0, SIZE), error);
    return r < 0 ? r : read_back(smoke, error);
}

static int wrap(struct smoke *smoke, struct error *error)
{
    expect(smoke, 2, 3);
    for (uint64_t i = 0; i < WRAP_COPIES; i++) {
        int r = queue_run(&smoke->queue, copy_job(&smoke->result, &smoke->source, 4 * i, 4), error);
        if (r < 0)
            return r;
    }
    return compare(smoke->result_words, smoke->source_words, WRAP_COPIES, error);
}

/* As a client would: through the shared page. The queue is paused meanwhile, as it is when VRAM is zeroed. */
static int relay_while_paused(struct smoke *smoke, struct error *error)
{
    struct queue *queue = &smoke->queue;
    struct sdma_job job = copy_job(&smoke->result, &smoke->source, 0, SIZE);
    struct relay relay = {0};

    expect(smoke, 3, 5);
    int r = queue_set_running(queue, false, error);
    if (r == 0)
        r = relay_start(&relay, queue->doorbell, error);
    if (r == 0 && (!sdma_write_batch(&queue->ring, &job) ||
                   doorbell_ring(relay.page, relay.kick_fd, queue->ring.pointers->write) < 0))
        r = error_set(error, -EIO, "cannot submit through the relay");
    if (r == 0)
        r = queue_set_running(queue, true, error);
    if (r == 0)
        r = queue_wait(queue, queue->ring.submitted, error);
    relay_stop(&relay);
    return r < 0 ? r : compare(smoke->result_words, smoke->source_words, WORDS, error);
}

static int export(struct smoke *smoke, struct error *error)
{
    AUTO_CLOSE int dmabuf = memory_export(&smoke->result, error);

    if (dmabuf < 0)
        return dmabuf;
    void *words = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0);
    if (words == MAP_FAILED)
        return error_set(error, -errno, "cannot map a dma-buf: %m");
    int r = compare(words, smoke->source_words, WORDS, error);
    munmap(words, SIZE);
    return r;
}

static int release(struct smoke *smoke, struct error *error)
{
    int r = queue_destroy(&smoke->queue);

    if (r < 0)
        return error_set(error, r, "cannot destroy the queue: %m");
    memory_free(&smoke->source);
    memory_free(&smoke->vram);
    memory_free(&smoke->result);
    r = events_check(&smoke->kfd, error);
    return r < 0 ? r : FOUND(error, "no fault and no reset");
}

static int vector_add(struct smoke *smoke, struct error *error)
{
    return smoke_vector_add(&smoke->kfd.gpus[0], error);
}

static int canary(struct smoke *smoke, struct error *error)
{
    return smoke_canary(&smoke->kfd.gpus[0], error);
}

static int scrub(struct smoke *smoke, struct error *error)
{
    return smoke_scrub(&smoke->kfd.gpus[0], error);
}

static const struct step {
    const char *name;
    int (*run)(struct smoke *smoke, struct error *error);
    const char *test; /* NULL for a step that every test needs */
    bool only_when_named;
} steps[] = {
    {"topology", read_topology, NULL, false},
    {"/dev/kfd", open_kfd, NULL, false},
    {"address space", acquire, NULL, false},
    {"events", open_events, NULL, false},
    {"queue", create_queue, "copy", false},
    {"doorbell", interrupt, "copy", false},
    {"memory", allocate, "copy", false},
    {"zeroed VRAM", check_zeroed, "copy", false},
    {"fill", fill, "copy", false},
    {"copy", copy, "copy", false},
    {"ring wrap", wrap, "copy", false},
    {"pause and relay", relay_while_paused, "copy", false},
    {"dma-buf", export, "copy", false},
    {"vector add", vector_add, "vector-add", false},
    {"canary", canary, "canary", true},
    {"scrub", scrub, "scrub", true},
    {"release", release, NULL, false},
};

static bool parse_gpu_id(const char *text, uint32_t *gpu_id)
{
    char *end;
    unsigned long long id = strtoull(text, &end, 10);

    *gpu_id = (uint32_t)id;
    return isdigit((unsigned char)text[0]) && *end == '\0' && id != 0 && id <= UINT32_MAX;
}

static bool name_test(const char *test, bool named[COUNT_OF(steps)])
{
    bool known = false;

    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i].test && strcmp(steps[i].test, test) == 0)
            known = named[i] = true;
    return known;
}

/* `named` is NULL when no test is. Only then may a step that this build or GPU cannot run be skipped. */
static int run_steps(struct smoke *smoke, const bool *named)
{
    size_t passed = 0;
    size_t skipped = 0;

    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        struct error error = {{0}};

        if (steps[i].test && (named ? !named[i] : steps[i].only_when_named))
            continue;
        /* The name comes first, so that a step that hangs shows. */
        printf("%-16s ", steps[i].name);
        (void)fflush(stdout);
        int r = steps[i].run(smoke, &error);
        bool skip = !named && steps[i].test && (r == -ENOPKG || r == -EOPNOTSUPP);
        printf("%s  %s\n", r == 0 ? "ok" : skip ? "skipped" : "FAILED", error.text);
        if (r < 0 && !skip)
            return EXIT_FAILURE;
        passed += r == 0;
        skipped += skip;
    }
    if (skipped > 0)
        printf("%zu steps passed, %zu skipped.\n", passed, skipped);
    else
        printf("All %zu steps passed.\n", passed);
    return EX_OK;
}

int main(int argc, char **argv)
{
    static struct smoke smoke;
    bool named[COUNT_OF(steps)] = {false};
    bool any_named = false;

    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0))
        return fputs(usage, stdout) < 0 ? EX_IOERR : EX_OK;
    for (int i = 1; i < argc; i++) {
        if (name_test(argv[i], named)) {
            any_named = true;
        } else if (smoke.gpu_id != 0 || !parse_gpu_id(argv[i], &smoke.gpu_id)) {
            (void)fputs(usage, stderr);
            return EX_USAGE;
        }
    }
    return run_steps(&smoke, any_named ? named : NULL);
}
