#include "common/probe/kfd_view.h"

#include "common/base/scope.h"
#include "common/probe/pci.h"
#include "common/probe/topology.h"

#include <string.h>

static struct kfd_entry entry_of(const char *root, const struct topology_node *node)
{
    return (struct kfd_entry){
        .node = node->index,
        .gpu_id = node->gpu_id,
        .render_minor = node->drm_render_minor,
        .domain = (uint32_t)topology_value(node, "domain"),
        .location_id = (uint32_t)topology_value(node, "location_id"),
        .gfx_target_version = node->gfx_target_version,
        .mec_version = (uint32_t)topology_value(node, "fw_version"),
        .capability = (uint32_t)topology_value(node, "capability"),
        .hive_id = topology_value(node, "hive_id"),
        .vram_bytes = topology_vram_bytes(root, node),
    };
}

int kfd_view_read(const char *root, bool unread, struct kfd_view *view, struct error *error)
{
    uint32_t indexes[TOPOLOGY_NODE_MAX];
    struct topology_node node;
    int count = topology_list(root, indexes);

    memset(view, 0, sizeof(*view));
    if (count == -ENOENT)
        return 0;
    if (count < 0)
        return error_set(error, count, "cannot list %s/sys/class/kfd/kfd/topology/nodes: %m", root);
    view->present = true;
    for (int i = 0; i < count; i++) {
        int r = unread ? -EPERM : topology_node_read(root, indexes[i], &node);
        if (r == -EPERM || r == -EACCES)
            view->hidden_count++;
        else if (r == -ENOENT || r == -ENODEV) /* the node went during the scan, which the generation shows */
            continue;
        else if (r)
            return error_set(error, r, "cannot read node %u of KFD's topology: %m", indexes[i]);
        else if (node.gpu_id && view->count < COUNT_OF(view->entries))
            view->entries[view->count++] = entry_of(root, &node);
    }
    return 0;
}

const struct kfd_entry *kfd_view_find(const struct kfd_view *view, int render_minor)
{
    for (uint32_t i = 0; i < view->count; i++) {
        if ((int)view->entries[i].render_minor == render_minor)
            return &view->entries[i];
    }
    return NULL;
}

/* kfd_topology_add_device ORs the partition's index into the function bits. */
bool kfd_entry_is_partition_of(const struct kfd_entry *entry, const struct gpu *gpu)
{
    struct pci_location location;

    if (!gpu->usable || !gpu->partitionable || pci_location_parse(gpu->pci, &location) != 0)
        return false;
    return entry->domain == location.domain && entry->location_id >> 3 == (location.bus << 5 | location.device) &&
           (entry->location_id & location.function) == location.function;
}
