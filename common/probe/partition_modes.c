#include "common/probe/partition_modes.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <string.h>

#define SEPARATORS ", /\t"

enum {
    GC_MI350 = 90500
};

static const char *const compute_names[COMPUTE_MODES] = {"", "SPX", "DPX", "TPX", "QPX", "CPX"};

const char *compute_mode_name(enum compute_mode mode)
{
    return compute_names[mode];
}

/* Gives the next word as a mode with one half set, or with none for a word that is no mode. */
static bool next_mode(const char **text, struct partition_mode *mode)
{
    const char *word = *text + strspn(*text, SEPARATORS);
    size_t length = strcspn(word, SEPARATORS);

    *text = word + length;
    *mode = (struct partition_mode){0};
    for (enum compute_mode compute = COMPUTE_SPX; compute < COMPUTE_MODES; compute++)
        if (length == strlen(compute_names[compute]) && strncasecmp(word, compute_names[compute], length) == 0)
            mode->compute = compute;
    if (length == strlen("NPS1") && strncasecmp(word, "NPS", 3) == 0 && word[3] >= '1' &&
        word[3] <= '0' + MEMORY_MODE_MAX)
        mode->memory = (unsigned)(word[3] - '0');
    return length > 0;
}

int partition_mode_parse(const char *text, struct partition_mode *mode)
{
    *mode = (struct partition_mode){0};
    for (struct partition_mode word; next_mode(&text, &word);) {
        if (word.compute && !mode->compute)
            mode->compute = word.compute;
        else if (word.memory && !mode->memory)
            mode->memory = word.memory;
        else
            return -EINVAL;
    }
    return mode->compute || mode->memory ? 0 : -EINVAL;
}

static unsigned read_modes(const char *root, const struct gpu *gpu, const char *file)
{
    char list[128];
    const char *text = list;
    unsigned modes = 0;

    file_read(list, sizeof(list), GPU_SYSFS "/%s", root, gpu->pci, file);
    for (struct partition_mode word; next_mode(&text, &word);)
        modes |= 1U << (word.compute ? (unsigned)word.compute : word.memory);
    return modes & ~1U;
}

static unsigned first_of(unsigned modes)
{
    return modes ? (unsigned)__builtin_ctz(modes) : 0;
}

/* A guest sees no physfn link, so the device ids of MI210's, MI300X's, MI308's, MI325X's and MI350's have to tell. */
bool gpu_is_virtual_function(const char *root, const struct gpu *gpu)
{
    static const uint32_t ids[] = {0x7410, 0x74b5, 0x74b6, 0x74b9, 0x74bd, 0x75b0, 0x75b3};

    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (gpu->device_id == ids[i])
            return true;
    return path_exists(GPU_SYSFS "/physfn", root, gpu->pci);
}

void partition_offer_read(const char *root, const struct gpu *gpu, struct partition_offer *offer)
{
    *offer = (struct partition_offer){
        .current = {(enum compute_mode)(first_of(read_modes(root, gpu, "current_compute_partition")) % COMPUTE_MODES),
                    first_of(read_modes(root, gpu, "current_memory_partition"))}};
    if (!gpu->usable) {
        TEXT_FORMAT(offer->remark, "%s", gpu->remark);
    } else if (gpu_is_virtual_function(root, gpu)) {
        TEXT_FORMAT(offer->remark,
                    "it is an SR-IOV virtual function, so the host decides its partition modes, its share "
                    "of memory and its time slices");
    } else {
        offer->compute_modes = read_modes(root, gpu, "available_compute_partition");
        offer->memory_modes = read_modes(root, gpu, "available_memory_partition");
        if (!offer->compute_modes)
            TEXT_FORMAT(offer->remark, "its driver offers no partition modes");
    }
}

/* __aqua_vanjaram_is_valid_mode, which available_compute_partition ignores. MI300A's NPS4 is three ranges. */
bool partition_modes_combine(const struct gpu *gpu, struct partition_mode mode)
{
    bool fine_grained = mode.compute == COMPUTE_QPX || mode.compute == COMPUTE_CPX;

    switch (mode.memory) {
    case 0:
    case 1:
        return true;
    case 2:
        return mode.compute == COMPUTE_DPX || (fine_grained && gpu->gc_version == GC_MI350);
    case 4:
        return fine_grained || mode.compute == COMPUTE_TPX;
    default:
        return mode.memory == 3 && mode.compute == COMPUTE_TPX;
    }
}

static int refuse_compute(const struct gpu *gpu, const struct partition_offer *offer, struct partition_mode wanted,
                          struct error *error)
{
    const char *separator = "";

    error_set(error, -EINVAL, "it does not allow %s", compute_names[wanted.compute]);
    if (wanted.memory)
        TEXT_APPEND(error->text, " with NPS%u", wanted.memory);
    TEXT_APPEND(error->text, "; it allows ");
    for (wanted.compute = COMPUTE_SPX; wanted.compute < COMPUTE_MODES; wanted.compute++) {
        if ((offer->compute_modes >> wanted.compute & 1) && partition_modes_combine(gpu, wanted)) {
            TEXT_APPEND(error->text, "%s%s", separator, compute_names[wanted.compute]);
            separator = ", ";
        }
    }
    if (!separator[0])
        TEXT_APPEND(error->text, "no compute mode with that memory mode");
    return -EINVAL;
}

static int refuse_memory(const struct partition_offer *offer, unsigned memory, struct error *error)
{
    if (!offer->memory_modes)
        return error_set(error, -ENOTSUP, "its driver cannot change the memory mode to NPS%u; that came in Linux 6.13",
                         memory);
    error_set(error, -EINVAL, "it does not allow NPS%u; it allows", memory);
    for (unsigned modes = offer->memory_modes; modes; modes &= modes - 1)
        TEXT_APPEND(error->text, "%s NPS%u", modes == offer->memory_modes ? "" : ",", first_of(modes));
    return -EINVAL;
}

int partition_mode_check(const struct gpu *gpu, const struct partition_offer *offer, struct partition_mode wanted,
                         struct error *error)
{
    if (offer->remark[0])
        return error_set(error, -ENOTSUP, "%s", offer->remark);
    if (!wanted.memory)
        wanted.memory = offer->current.memory;
    if (wanted.memory != offer->current.memory && !(offer->memory_modes >> wanted.memory & 1))
        return refuse_memory(offer, wanted.memory, error);
    if (wanted.compute && (!(offer->compute_modes >> wanted.compute & 1) || !partition_modes_combine(gpu, wanted)))
        return refuse_compute(gpu, offer, wanted, error);
    return 0;
}
