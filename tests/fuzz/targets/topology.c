/* Each piece replaces one file of the tree, which its tag chooses from the list `files`: KFD's topology, the rest of
 * sysfs, debugfs, the kernel's log and a saved power level. An empty piece removes the file. */
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/memory_health.h"
#include "common/probe/partition_modes.h"
#include "common/probe/shared_memory.h"
#include "daemon/host/gpu/fences.h"
#include "daemon/host/gpu/power_saved.h"
#include "daemon/host/gpu/reset.h"
#include "daemon/host/holders/clients.h"
#include "daemon/worker/kfd/compute_shape.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>

enum {
    FILES_MAX = 256
};

const ProtobufCMessageDescriptor *const fuzz_schema = NULL;

static const char *root;
static size_t file_count;
static struct tree_file {
    char name[256];
    char text[TOPOLOGY_TEXT_SIZE];
} files[FILES_MAX];

static void replace(const struct tree_file *file, const void *bytes, size_t size)
{
    AUTO_CLOSE int fd = file_open(O_WRONLY | O_CREAT | O_TRUNC, "%s/%s", root, file->name);
    char path[512];

    CHECK(fd >= 0 && write(fd, bytes, size) == (ssize_t)size);
    TEXT_FORMAT(path, "%s/%s", root, file->name);
    if (!bytes)
        unlink(path);
}

static void read_partition(const struct gpu *gpu, const struct partition *partition)
{
    struct client_list clients = {0};
    struct topology_node node;
    struct compute_shape shape;
    struct error error;

    CHECK(partition->index < PARTITION_MAX);
    if (topology_node_find(root, partition->render_minor, &node) == 0)
        compute_shape_read(&shape, &node, &error);
    drm_clients_read(root, gpu, partition, &clients);
    kfd_clients_read(root, partition, &clients);
    client_list_free(&clients);
    fences_wait(root, gpu, partition, 0, &error);
}

static void read_gpu(const struct gpu *gpu)
{
    struct partition_offer source;
    struct gpu_usage usage;
    struct memory_health health;
    struct power_saved saved;
    struct error error;

    CHECK(gpu->partition_count <= PARTITION_MAX && gpu->node_count <= COUNT_OF(gpu->nodes));
    CHECK(gpu->usable == (gpu->partition_count > 0) && memory_obstacle_text(gpu_memory_obstacle(gpu)));
    text_check(gpu->name);
    if (!gpu->usable)
        return;
    gpu_usage_read(root, gpu, true, &usage);
    memory_health_read_if_awake(root, gpu, &health);
    CHECK(memory_health_is_unreadable(&health) == (health.failure[0] != '\0'));
    CHECK(health.errors == COUNT_KNOWN || memory_health_uncorrected(&health) == 0);
    partition_offer_read(root, gpu, &source);
    partition_mode_check(gpu, &source, (struct partition_mode){COMPUTE_CPX, 4}, &error);
    power_state_read(root, gpu, &saved.state, &error);
    power_saved_read(root, gpu, &saved, &error);
    for (uint32_t i = 0; i < gpu->partition_count; i++) {
        /* Or two units would share a slot. */
        for (uint32_t j = 0; j < i; j++)
            CHECK(gpu->partitions[i].index != gpu->partitions[j].index);
        read_partition(gpu, &gpu->partitions[i]);
    }
}

static void read_machine(void)
{
    static struct machine machine;
    AUTO_CLOSE int log = file_open(O_RDONLY, "%s/dev/kmsg", root);
    struct reset_event news;
    struct error error;

    while (log >= 0 && reset_log_next(&(struct reset_log){log, 0}, &news))
        continue;
    if (machine_probe(root, &machine, &error) < 0)
        return;
    for (uint32_t i = 0; i < machine.gpu_count; i++)
        read_gpu(&machine.gpus[i]);
}

void fuzz_start(void)
{
    AUTO_FCLOSE FILE *list = fopen(fuzz_path("files"), "re");

    root = fuzz_path("root");
    CHECK(list);
    for (struct tree_file *file = files; file_count < FILES_MAX && fgets(file->name, sizeof(file->name), list);
         file++) {
        file->name[strcspn(file->name, "\n")] = '\0';
        CHECK(file_read(file->text, sizeof(file->text), "%s/%s", root, file->name) >= 0);
        file_count++;
    }
}

void fuzz_one(struct input input)
{
    struct piece piece;

    for (struct input rest = input; input_next(&rest, &piece);)
        replace(&files[piece.tag % file_count], piece.size ? piece.bytes : NULL, piece.size);
    read_machine();
    while (input_next(&input, &piece))
        replace(&files[piece.tag % file_count], files[piece.tag % file_count].text,
                strlen(files[piece.tag % file_count].text));
}
