#include "common/probe/node_slots.h"

#include "common/base/directory.h"
#include "common/base/scope.h"

enum {
    SPARE_MAX = GPU_MAX * (PARTITION_MAX - 1),
    NO_OWNER = -1,
};

struct spare {
    struct node_pair pair;
    int owner;
};

struct spares {
    size_t count;
    struct spare list[SPARE_MAX];
};

static struct node_pair pair_in(const char *root, const char *parent, const char *device)
{
    AUTO_CLOSEDIR DIR *nodes = NULL;
    struct node_pair pair = {-1, -1};
    uint32_t minor;

    if (directory_open(&nodes, "%s%s/%s/drm", root, parent, device) != 0)
        return pair;
    for (const struct dirent *entry; (entry = readdir(nodes));) {
        if (name_number(entry->d_name, "card", &minor))
            pair.card = (int)minor;
        else if (name_number(entry->d_name, "renderD", &minor))
            pair.render = (int)minor;
    }
    return pair;
}

struct node_pair node_pair_of_gpu(const char *root, const char *pci)
{
    return pair_in(root, "/sys/bus/pci/devices", pci);
}

static int compare_spares(const void *left, const void *right)
{
    return ((const struct spare *)left)->pair.render - ((const struct spare *)right)->pair.render;
}

static int spares_read(const char *root, struct spares *spares, struct error *error)
{
    AUTO_CLOSEDIR DIR *platform = NULL;
    int r = directory_open(&platform, "%s/sys/devices/platform", root);
    uint32_t number;

    if (r)
        return r == -ENOENT ? 0 : error_set(error, r, "cannot list %s/sys/devices/platform: %m", root);
    for (const struct dirent *entry; spares->count < SPARE_MAX && (entry = readdir(platform));) {
        /* Older drivers number them as instances, with a dot. */
        if (!name_number(entry->d_name, "amdgpu_xcp_", &number) && !name_number(entry->d_name, "amdgpu_xcp.", &number))
            continue;
        struct node_pair pair = pair_in(root, "/sys/devices/platform", entry->d_name);
        if (pair.render >= 0)
            spares->list[spares->count++] = (struct spare){pair, NO_OWNER};
    }
    qsort(spares->list, spares->count, sizeof(spares->list[0]), compare_spares);
    return 0;
}

/* The partitionable GPU with the highest render minor under `limit`. */
static int gpu_below(const struct gpu *gpus, uint32_t gpu_count, const struct node_slots *slots, int limit)
{
    int found = NO_OWNER;

    for (int i = 0; i < (int)gpu_count; i++) {
        int render = slots[i].pairs[0].render;
        if (gpus[i].usable && gpus[i].partitionable && render < limit &&
            (found == NO_OWNER || render > slots[found].pairs[0].render))
            found = i;
    }
    return found;
}

static void claim_by_kfd(const struct gpu *gpus, uint32_t gpu_count, const struct kfd_view *view, struct spare *spare)
{
    const struct kfd_entry *entry = kfd_view_find(view, spare->pair.render);

    for (uint32_t i = 0; entry && i < gpu_count; i++) {
        if (kfd_entry_is_partition_of(entry, &gpus[i]))
            spare->owner = (int)i;
    }
}

/* amdgpu_xcp_dev_alloc makes seven right after the GPU's own, each with the lowest free minor. A GPU that was bound
 * again can so have some beyond another GPU's, which is why higher GPUs choose first. */
static void claim_by_order(struct spares *spares, int owner, int own_render)
{
    size_t claimed = 0;

    for (size_t i = 0; i < spares->count; i++)
        claimed += spares->list[i].owner == owner;
    for (size_t i = 0; i < spares->count && claimed < PARTITION_MAX - 1; i++) {
        if (spares->list[i].owner == NO_OWNER && spares->list[i].pair.render > own_render) {
            spares->list[i].owner = owner;
            claimed++;
        }
    }
}

int node_slots_add_spares(const char *root, const struct gpu *gpus, uint32_t gpu_count, const struct kfd_view *view,
                          struct node_slots *slots, struct error *error)
{
    struct spares spares = {0};
    int r = spares_read(root, &spares, error);

    if (r)
        return r;
    for (size_t i = 0; i < spares.count; i++)
        claim_by_kfd(gpus, gpu_count, view, &spares.list[i]);
    for (int gpu = gpu_below(gpus, gpu_count, slots, INT32_MAX); gpu != NO_OWNER;
         gpu = gpu_below(gpus, gpu_count, slots, slots[gpu].pairs[0].render))
        claim_by_order(&spares, gpu, slots[gpu].pairs[0].render);
    for (size_t i = 0; i < spares.count; i++) {
        int owner = spares.list[i].owner;
        if (owner != NO_OWNER && slots[owner].count < PARTITION_MAX)
            slots[owner].pairs[slots[owner].count++] = spares.list[i].pair;
    }
    return 0;
}
