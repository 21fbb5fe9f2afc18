/* Kernel descriptors, and the registers that a wave begins with. The layout is LLVM's amdhsa::kernel_descriptor_t. */
#include <string.h>

#include "shader.h"

#define MOST_SGPRS 112
#define PRELOAD_PROLOGUE_BYTES 256 /* loads the same arguments, for firmware that cannot preload */

struct descriptor {
    uint32_t lds_bytes, private_bytes, argument_bytes, reserved;
    int64_t entry_offset;
    uint32_t reserved2[5], resources3, resources1, resources2;
    uint16_t properties, preload;
    uint32_t reserved3;
};

static bool read_memory(const struct job *job, uint64_t address, void *to, uint32_t size)
{
    return !size || transfer(job, SHADER_READ, address, to, size);
}

static unsigned user_sgpr_count(const struct kernel *kernel)
{
    return field(kernel->resources2, 1, 5);
}

static enum step gather_user_sgprs(struct job *job, const struct descriptor *descriptor)
{
    const struct shader_launch *order = &job->order;
    /* By the bits of the descriptor's properties. The scratch buffer and its offset serve only instructions that we do
     * not know. */
    const struct {
        unsigned words;
        uint64_t value[2];
    } offers[] = {{4, {0}},
                  {2, {order->packet_address}},
                  {2, {order->queue_address}},
                  {2, {order->packet.arguments}},
                  {2, {order->packet_index}},
                  {2, {0}},
                  {1, {order->packet.private_bytes}}};
    unsigned count = 0, preloaded = field(descriptor->preload, 0, 7);

    for (unsigned i = 0; i < COUNT(offers); i++) {
        if (!(descriptor->properties >> i & 1))
            continue;
        memcpy(job->kernel.user_sgprs + count, offers[i].value, offers[i].words * sizeof(uint32_t));
        count += offers[i].words;
    }
    if (count + preloaded > user_sgpr_count(&job->kernel) || (preloaded && job->isa != GFX942))
        return STEP_UNKNOWN;
    job->kernel.entry += preloaded ? PRELOAD_PROLOGUE_BYTES : 0;
    return read_memory(job, order->packet.arguments + field(descriptor->preload, 7, 9) * sizeof(uint32_t),
                       job->kernel.user_sgprs + count, preloaded * sizeof(uint32_t))
               ? STEP_NEXT
               : STEP_HELD;
}

static struct kernel read_kernel(const struct job *job, const struct descriptor *descriptor)
{
    bool gfx9 = job->generation == GFX9, wave32 = !gfx9 && field(descriptor->properties, 10, 1);
    bool apart = job->isa == GFX900 || job->isa == GFX908; /* any AGPRs are in a file of their own */
    unsigned blocks = field(descriptor->resources1, 0, 6) + 1;
    unsigned vgprs = blocks * (job->isa == GFX1250 ? 16 : (gfx9 && !apart) || wave32 ? 8 : 4);
    struct kernel kernel = {
        .entry = job->order.packet.descriptor + descriptor->entry_offset,
        .lanes = wave32 ? 32 : 64,
        .vgprs = job->isa == GFX908 ? 2 * vgprs : vgprs,
        .first_agpr = apart  ? vgprs
                      : gfx9 ? (field(descriptor->resources3, 0, 6) + 1) * 4
                             : 256,
        .sgprs = gfx9 ? (field(descriptor->resources1, 6, 4) + 1) * 8 : MOST_SGPRS,
        .lds_bytes = job->order.packet.lds_bytes,
        .whole_wgp = !gfx9 && field(descriptor->resources1, 29, 1),
        .resources2 = descriptor->resources2,
        .mode = field(descriptor->resources1, 12, 8) | field(descriptor->resources1, 21, 1) << 8 |
                field(descriptor->resources1, 23, 1) << 9,
    };

    place_round_up(job, &kernel);
    return kernel;
}

/* The scratch slots of one XCC on GFX9, and of one engine later, as ROCr's FillComputeTmpRingSize counts them. */
unsigned launch_scratch_share(const struct job *job)
{
    return job->order.scratch_waves / (job->generation == GFX9 ? job->order.xccs : job->chip->layout.engines);
}

static bool count_groups(struct job *job)
{
    const struct shape *shape = job->chip->shape;
    const struct shader_packet *packet = &job->order.packet;
    uint64_t items = (uint64_t)packet->group_size[0] * packet->group_size[1] * packet->group_size[2];

    if (!items || items > MOST_GROUP_ITEMS || packet->lds_bytes > shape->lds_bytes / shape->compute_units)
        return false;
    job->group_count = 1;
    for (int i = 0; i < 3; i++) {
        job->groups[i] = ((uint64_t)packet->grid_size[i] + packet->group_size[i] - 1) / packet->group_size[i];
        if (__builtin_mul_overflow(job->group_count, job->groups[i], &job->group_count))
            return false;
    }
    unsigned waves = (items + job->kernel.lanes - 1) / job->kernel.lanes;
    return place_exists(job, waves) && (!packet->private_bytes || waves <= launch_scratch_share(job));
}

/* STEP_UNKNOWN if no hardware could launch it. */
enum step launch_prepare(struct job *job)
{
    struct descriptor descriptor;

    if (!read_memory(job, job->order.packet.descriptor, &descriptor, sizeof(descriptor)))
        return STEP_HELD;
    job->kernel = read_kernel(job, &descriptor);
    if (job->order.packet.descriptor % 64 || job->kernel.entry % 256 || job->kernel.sgprs > MOST_SGPRS ||
        !count_groups(job))
        return STEP_UNKNOWN;
    /* These pass y and z in registers of their own, which is not modelled. */
    if ((job->isa == GFX900 || job->isa == GFX908 || job->generation == GFX10) && field(descriptor.resources2, 11, 2))
        return STEP_UNKNOWN;
    return gather_user_sgprs(job, &descriptor);
}

/* A workgroup at the grid's edge is smaller. Returns how many work-items it has. */
static unsigned measure_group(const struct job *job, const uint32_t id[3], unsigned size[3])
{
    for (int i = 0; i < 3; i++) {
        uint32_t whole = job->order.packet.group_size[i], left = job->order.packet.grid_size[i] - id[i] * whole;

        size[i] = left < whole ? left : whole;
    }
    return size[0] * size[1] * size[2];
}

struct group *launch_group(struct job *job, uint64_t index)
{
    const uint32_t id[3] = {index % job->groups[0], index / job->groups[0] % job->groups[1],
                            index / job->groups[0] / job->groups[1]};
    unsigned size[3], waves = (measure_group(job, id, size) + job->kernel.lanes - 1) / job->kernel.lanes;
    struct group *group = allocate(1, sizeof(*group) + waves * sizeof(struct wave));

    memcpy(group->id, id, sizeof(id));
    group->xcc = index % job->order.xccs;
    group->wave_count = group->running = waves;
    for (unsigned i = 0; i < waves; i++) {
        group->waves[i].job = job;
        group->waves[i].group = group;
    }
    return group;
}

static void set_sgprs(struct wave *wave, unsigned index)
{
    const struct kernel *kernel = &wave->job->kernel;
    unsigned name = 0;

    for (; name < user_sgpr_count(kernel); name++)
        scalar_write(wave, name, U32, kernel->user_sgprs[name]);
    if (wave->job->generation == GFX12) {
        wave->sgprs[TTMP + 9] = wave->group->id[0];
        wave->sgprs[TTMP + 7] = wave->group->id[1] | wave->group->id[2] << 16;
        return;
    }
    for (int i = 0; i < 3; i++)
        if (field(kernel->resources2, 7 + i, 1))
            scalar_write(wave, name++, U32, wave->group->id[i]);
    if (field(kernel->resources2, 10, 1))
        scalar_write(wave, name, U32,
                     (uint32_t)!index << 31 | index << (wave->job->generation == GFX9 ? 6 : 20) |
                         wave->group->wave_count);
}

/* Only these registers are set. All others hold what the last wave left there. */
void launch_waves(struct job *job, struct group *group)
{
    unsigned size[3], items = measure_group(job, group->id, size), lanes = job->kernel.lanes;
    uint32_t enabled_ids = (uint32_t)all_lanes(10 * (field(job->kernel.resources2, 11, 2) + 1));

    for (unsigned i = 0; i < group->wave_count; i++) {
        struct wave *wave = &group->waves[i];
        unsigned count = items - i * lanes < lanes ? items - i * lanes : lanes;

        wave->pc = job->kernel.entry;
        wave->mode = job->kernel.mode;
        scalar_write(wave, EXEC, U64, all_lanes(count));
        set_sgprs(wave, i);
        for (unsigned lane = 0, item = i * lanes; lane < count; lane++, item++)
            wave->vgprs[lane] =
                (item % size[0] | item / size[0] % size[1] << 10 | item / size[0] / size[1] << 20) & enabled_ids;
    }
}
