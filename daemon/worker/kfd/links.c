#include "daemon/worker/kfd/links.h"

#include "common/base/file.h"
#include "common/probe/topology.h"

/* kfd_add_peer_prop lists a PCIe link at only one of its ends when only one BAR is large. Which way it then works is
 * left for the driver to say, when the memory is mapped. */
static void note_link(struct kfd *kfd, size_t from, uint64_t to_node)
{
    for (size_t to = 0; to < kfd->gpu_count; to++) {
        if (kfd->gpus[to].node != to_node)
            continue;
        kfd->gpus[from].linked |= UINT64_C(1) << to;
        kfd->gpus[to].linked |= UINT64_C(1) << from;
    }
}

static void read_directory(struct kfd *kfd, size_t gpu, const char *directory)
{
    struct topology_properties link;
    uint64_t to_node;

    for (unsigned i = 0;
         file_read(link.text, sizeof(link.text), "/sys/class/kfd/kfd/topology/nodes/%u/%s/%u/properties",
                   kfd->gpus[gpu].node, directory, i) >= 0;
         i++)
        if (topology_property(&link, "node_to", &to_node) == 0)
            note_link(kfd, gpu, to_node);
}

void links_read(struct kfd *kfd)
{
    for (size_t i = 0; kfd->gpu_count > 1 && i < kfd->gpu_count; i++) {
        read_directory(kfd, i, "io_links");
        read_directory(kfd, i, "p2p_links");
    }
}
