/* The PSP's trusted application that describes an XGMI hive. Every GPU is one link from every other. */
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/memory.h"

#include "ta_xgmi_if.h"

#define HIVE_ID 0x68697665ULL

static uint64_t node_id(const struct gpu *gpu)
{
    return HIVE_ID << 8 | gpu->bus;
}

static void describe_topology(const struct gpu *gpu, const struct ta_xgmi_cmd_get_topology_info_input *in,
                              struct ta_xgmi_cmd_get_topology_info_output *out)
{
    out->num_nodes = in->num_nodes;
    for (unsigned i = 0; i < in->num_nodes && i < COUNT(in->nodes); i++)
        out->nodes[i] = (struct ta_xgmi_node_info){.node_id = in->nodes[i].node_id,
                                                   .num_hops = in->nodes[i].node_id != node_id(gpu),
                                                   .is_sharing_enabled = true,
                                                   .sdma_engine = TA_XGMI_ASSIGNED_SDMA_ENGINE__NOT_ASSIGNED};
}

/* For this command the driver puts its question in the output (psp_xgmi_get_topology_info). */
static void count_links(const struct gpu *gpu, struct ta_xgmi_cmd_get_peer_link_info *links)
{
    for (unsigned i = 0; i < links->num_nodes && i < COUNT(links->nodes); i++)
        links->nodes[i].num_links = links->nodes[i].node_id != node_id(gpu);
}

void xgmi_invoke(struct gpu *gpu)
{
    struct ta_xgmi_shared_memory shared;
    union ta_xgmi_cmd_output *out = &shared.xgmi_out_message;

    kernel_read(gpu, gpu->psp.xgmi_buffer, &shared, sizeof(shared));
    if (shared.cmd_id == TA_COMMAND_XGMI__GET_NODE_ID)
        out->get_node_id.node_id = node_id(gpu);
    if (shared.cmd_id == TA_COMMAND_XGMI__GET_HIVE_ID)
        out->get_hive_id.hive_id = HIVE_ID;
    if (shared.cmd_id == TA_COMMAND_XGMI__GET_TOPOLOGY_INFO)
        describe_topology(gpu, &shared.xgmi_in_message.get_topology_info, &out->get_topology_info);
    if (shared.cmd_id == TA_COMMAND_XGMI__GET_PEER_LINKS)
        count_links(gpu, &out->get_link_info);
    shared.resp_id = RSP_ID(shared.cmd_id);
    shared.xgmi_status = TA_XGMI_STATUS__SUCCESS;
    kernel_write(gpu, gpu->psp.xgmi_buffer, &shared, sizeof(shared));
}
