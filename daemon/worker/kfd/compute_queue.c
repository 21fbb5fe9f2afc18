#include "daemon/worker/kfd/compute_queue.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/kfd_abi.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

int compute_queue_possible(const struct kfd_gpu *gpu, struct error *error)
{
    if (gpu->shape.xccs > 0)
        return 0;
    return error_set(error, -EOPNOTSUPP, "%s; use a native lease", gpu->no_compute.text);
}

uint64_t compute_queue_extra_size(const struct kfd_gpu *gpu)
{
    return gpu->shape.save_area_size + memory_round(gpu->shape.eop_size) + AQL_ARGUMENTS_SIZE;
}

static struct kfd_save_area_header header_of(const struct queue *queue, uint32_t xcc)
{
    const struct compute_shape *shape = &queue->gpu->shape;

    return (struct kfd_save_area_header){
        .debug_offset = (shape->xccs - xcc) * shape->context_size,
        .debug_size = shape->xccs * shape->debug_size,
        .exceptions_address = queue->pointers_memory.address + offsetof(struct aql_pointers, exceptions),
        .exceptions_event = queue->event.id,
    };
}

/* The driver reports an exception by writing into this process, at an address that it reads from the first header
 * through our page tables. A kernel can rewrite the GPU's copy of that header, so the CPU gets a private one. */
static int write_headers(struct queue *queue, struct error *error)
{
    const struct compute_shape *shape = &queue->gpu->shape;
    char *area = queue->save_area.bytes;
    struct kfd_save_area_header header;

    for (uint32_t xcc = 0; xcc < shape->xccs; xcc++) {
        header = header_of(queue, xcc);
        memcpy(area + (size_t)xcc * shape->context_size, &header, sizeof(header));
    }
    if (mmap(area, memory_round(1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        return error_set(error, -errno, "cannot protect the header of a queue's save area: %m");
    header = header_of(queue, 0);
    memcpy(area, &header, sizeof(header));
    return 0;
}

static void prepare_ring(struct queue *queue, uint32_t ring_size)
{
    const struct compute_shape *shape = &queue->gpu->shape;
    struct aql_pointers *pointers = queue->pointers_memory.bytes;

    queue->aql = (struct aql_ring){
        .packets = queue->ring_memory.bytes,
        .size = ring_size,
        .gfx_target_version = shape->gfx_target_version,
        .pointers = pointers,
        .pointers_address = queue->pointers_memory.address,
        .arguments = queue->arguments_memory.bytes,
        .arguments_address = queue->arguments_memory.address,
    };
    aql_prepare(&queue->aql);
    pointers->ring_address = queue->ring_memory.address;
    pointers->last_cu = shape->cus - 1;
    pointers->last_wave = shape->waves_per_simd * shape->simds_per_cu - 1;
    pointers->signal.mailbox_address = pointers->inactive.mailbox_address = queue->event.mailbox_address;
    pointers->signal.event_id = pointers->inactive.event_id = queue->event.id;
}

/* The driver demands a separate mapping for each part. All are GTT, which comes zeroed. */
static int allocate(struct queue *queue, uint32_t ring_size, struct error *error)
{
    const struct compute_shape *shape = &queue->gpu->shape;
    const struct {
        struct memory *memory;
        uint64_t size;
    } parts[] = {
        {&queue->ring_memory, ring_size},
        {&queue->pointers_memory, sizeof(struct aql_pointers)},
        {&queue->arguments_memory, AQL_ARGUMENTS_SIZE},
        {&queue->eop_memory, shape->eop_size},
        {&queue->save_area, shape->save_area_size},
    };
    int r = 0;

    for (size_t i = 0; i < COUNT_OF(parts) && r == 0; i++)
        if (parts[i].size > 0)
            r = memory_allocate(parts[i].memory, queue->gpu, MEMORY_CONTROL, parts[i].size, error);
    return r;
}

static int start(struct queue *queue, uint32_t ring_size, struct error *error)
{
    const struct compute_shape *shape = &queue->gpu->shape;
    struct kfd_ioctl_create_queue_args create = {
        .write_pointer_address = queue->pointers_memory.address + offsetof(struct aql_pointers, write),
        .read_pointer_address = queue->pointers_memory.address + offsetof(struct aql_pointers, read),
        .queue_type = KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
        .eop_buffer_address = queue->eop_memory.address,
        .eop_buffer_size = shape->eop_size,
        .ctx_save_restore_address = queue->save_area.address,
        .ctx_save_restore_size = shape->context_size,
        .ctl_stack_size = shape->control_stack_size,
    };

    prepare_ring(queue, ring_size);
    int r = write_headers(queue, error);
    if (r == 0)
        r = queue_start(queue, &create, error);
    if (r == -EINVAL && shape->driver_may_differ)
        return error_set(
            error, r,
            "%s; on gfx1151, use a kernel with the fix \"drm/amdkfd: bump minimum vgpr size for gfx1151\", "
            "as its stable releases have since January 2026",
            error->text);
    return r;
}

int compute_queue_create(struct queue *queue, struct kfd_gpu *gpu, uint32_t ring_size, struct error *error)
{
    *queue = (struct queue){.gpu = gpu};
    int r = compute_queue_possible(gpu, error);
    if (r == 0)
        r = allocate(queue, ring_size, error);
    if (r == 0)
        r = event_create(gpu->kfd, &queue->event, error);
    if (r == 0)
        r = start(queue, ring_size, error);
    if (r < 0)
        (void)queue_destroy(queue);
    return r;
}

int compute_queue_check(const struct queue *queue, struct error *error)
{
    /* Indexed by the driver's exception code. Code N sets bit N - 1. */
    static const char *const causes[] = {
        [1] = "a kernel aborted",
        [2] = "a kernel trapped",
        [3] = "a kernel had an arithmetic exception",
        [4] = "a kernel ran an illegal instruction",
        [5] = "a kernel made an illegal memory access",
        [6] = "a kernel used an address outside every aperture",
        [16] = "a packet has invalid dimensions",
        [17] = "a packet asks for too much LDS",
        [18] = "a packet names invalid code",
        [20] = "a packet is of an unknown type",
        [21] = "a packet has an invalid workgroup size",
        [22] = "a packet's kernel needs too many registers",
        [23] = "a vendor packet is of an unknown format",
    };
    uint64_t exceptions = queue->aql.pointers ? atomic_load(&queue->aql.pointers->exceptions) : 0;

    if (exceptions == 0)
        return 0;
    size_t code = (size_t)__builtin_ctzll(exceptions) + 1;
    return error_set(error, -ENOEXEC, "the GPU stopped the queue near packet %" PRIu64 ": %s (exception %zu)",
                     atomic_load(&queue->aql.pointers->read),
                     code < COUNT_OF(causes) && causes[code] ? causes[code] : "it cannot go on", code);
}
