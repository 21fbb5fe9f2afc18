#include "common/probe/topology.h"

#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <ctype.h>
#include <string.h>

#define TOPOLOGY "%s/sys/class/kfd/kfd/topology"

static int compare_indexes(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;

    return (a > b) - (a < b);
}

int topology_list(const char *root, uint32_t indexes[TOPOLOGY_NODE_MAX])
{
    AUTO_CLOSEDIR DIR *nodes = NULL;
    size_t count = 0;
    int r = directory_open(&nodes, TOPOLOGY "/nodes", root);

    if (r < 0)
        return r;
    for (const struct dirent *entry; (entry = readdir(nodes));) {
        uint32_t index;
        if (!name_number(entry->d_name, "", &index))
            continue;
        if (count == TOPOLOGY_NODE_MAX)
            return -E2BIG;
        indexes[count++] = index;
    }
    qsort(indexes, count, sizeof(indexes[0]), compare_indexes);
    return (int)count;
}

int topology_generation(const char *root, uint64_t *generation)
{
    return file_read_number(generation, TOPOLOGY "/generation_id", root);
}

int topology_property(const struct topology_properties *properties, const char *name, uint64_t *value)
{
    size_t length = strlen(name);

    for (const char *line = properties->text; *line; line += strcspn(line, "\n"), line += *line == '\n') {
        if (strncmp(line, name, length) != 0 || line[length] != ' ')
            continue;
        char *end;
        errno = 0;
        uint64_t number = strtoull(line + length + 1, &end, 10);
        if (errno || !isdigit((unsigned char)line[length + 1]) || (*end && !isspace((unsigned char)*end)))
            return -EINVAL;
        *value = number;
        return 0;
    }
    return -ENOENT;
}

uint64_t topology_value(const struct topology_node *node, const char *name)
{
    uint64_t value = 0;

    return topology_property(&node->properties, name, &value) == 0 ? value : 0;
}

int topology_node_read(const char *root, uint32_t index, struct topology_node *node)
{
    uint64_t gpu_id = 0;

    *node = (struct topology_node){.index = index};
    ssize_t length =
        file_read(node->properties.text, sizeof(node->properties.text), TOPOLOGY "/nodes/%u/properties", root, index);
    if (length < 0)
        return (int)length;
    int r = file_read_number(&gpu_id, TOPOLOGY "/nodes/%u/gpu_id", root, index);
    if (r)
        return r;
    node->gpu_id = (uint32_t)gpu_id;
    node->drm_render_minor = (uint32_t)topology_value(node, "drm_render_minor");
    node->gfx_target_version = (uint32_t)topology_value(node, "gfx_target_version");
    node->simd_count = (uint32_t)topology_value(node, "simd_count");
    node->num_sdma_engines = (uint32_t)topology_value(node, "num_sdma_engines");
    node->num_sdma_xgmi_engines = (uint32_t)topology_value(node, "num_sdma_xgmi_engines");
    node->num_sdma_queues_per_engine = (uint32_t)topology_value(node, "num_sdma_queues_per_engine");
    node->mem_banks_count = (uint32_t)topology_value(node, "mem_banks_count");
    return 0;
}

int topology_node_find(const char *root, uint32_t render_minor, struct topology_node *node)
{
    uint32_t indexes[TOPOLOGY_NODE_MAX];
    int count = topology_list(root, indexes);
    int missing = -ENODEV;

    for (int i = 0; i < count; i++) {
        int r = topology_node_read(root, indexes[i], node);
        if (r == -EPERM)
            missing = r;
        if (!r && node->gpu_id && node->drm_render_minor == render_minor)
            return 0;
    }
    return count < 0 ? count : missing;
}

int topology_bank_read(const char *root, const struct topology_node *node, uint32_t bank, struct topology_bank *result)
{
    struct topology_properties properties;
    uint64_t heap_type = 0;
    ssize_t length = file_read(properties.text, sizeof(properties.text), TOPOLOGY "/nodes/%u/mem_banks/%u/properties",
                               root, node->index, bank);

    if (length < 0)
        return (int)length;
    int r = topology_property(&properties, "heap_type", &heap_type);
    if (r)
        return r;
    result->heap_type = (uint32_t)heap_type;
    return topology_property(&properties, "size_in_bytes", &result->size_in_bytes);
}

uint64_t topology_vram_bytes(const char *root, const struct topology_node *node)
{
    struct topology_bank bank = {0};
    uint64_t bytes = 0;

    for (uint32_t i = 0; i < node->mem_banks_count && topology_bank_read(root, node, i, &bank) == 0; i++) {
        if (bank.heap_type == TOPOLOGY_HEAP_VRAM_PUBLIC || bank.heap_type == TOPOLOGY_HEAP_VRAM_PRIVATE)
            bytes += bank.size_in_bytes;
    }
    return bytes;
}
