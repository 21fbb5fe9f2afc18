#include "daemon/host/holders/clients.h"

#include "common/base/backoff.h"
#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>

enum {
    LONGEST_PAUSE_MS = 64
};

bool minor_reaches(const struct gpu *gpu, const struct partition *partition, uint32_t minor)
{
    for (uint32_t i = 0; i < gpu->partition_count; i++)
        if (gpu->partitions[i].render_minor == minor)
            return minor == partition->render_minor;
    for (uint32_t i = 0; i < gpu->node_count; i++)
        if (gpu->nodes[i].minor == minor)
            return true;
    return false;
}

static int list_add(struct client_list *list, struct gpu_client client)
{
    struct gpu_client *grown = reallocarray(list->clients, list->count + 1, sizeof(*grown));

    if (!grown)
        return -ENOMEM;
    list->clients = grown;
    list->clients[list->count++] = client;
    return 0;
}

int kfd_queues_await_gone(const char *root, const struct partition *partition, pid_t pid, uint64_t timeout_ms)
{
    struct backoff backoff = backoff_start(timeout_ms, LONGEST_PAUSE_MS);

    /* KFD announces no queue's end. */
    do {
        struct client_list list = {0};
        int r = kfd_clients_read(root, partition, &list);
        bool listed = false;
        for (size_t i = 0; i < list.count; i++)
            listed |= list.clients[i].pid == pid && list.clients[i].queues;
        client_list_free(&list);
        if (r < 0 || !listed)
            return r;
    } while (backoff_wait(&backoff));
    return -ETIMEDOUT;
}

void client_list_free(struct client_list *list)
{
    free(list->clients);
    *list = (struct client_list){0};
}

/* drm_clients_info gives a row 20 columns of command, which its owner chooses and may fill with newlines and digits. */
static int parse_rows(const char *text, const struct gpu *gpu, const struct partition *partition,
                      struct client_list *list)
{
    enum {
        COMMAND_WIDTH = 20
    };

    for (const char *row = strchr(text, '\n'); row && *++row; row = strchr(row + COMMAND_WIDTH, '\n')) {
        char *after_pid;
        char *after_minor;
        if (strnlen(row, COMMAND_WIDTH + 1) <= COMMAND_WIDTH)
            return -EBADMSG;
        pid_t pid = (pid_t)strtol(row + COMMAND_WIDTH, &after_pid, 10);
        uint32_t minor = (uint32_t)strtoul(after_pid, &after_minor, 10);
        if (after_minor == after_pid)
            return -EBADMSG;
        bool gone = strncmp(row, "           <unknown>", COMMAND_WIDTH) == 0;
        if (minor_reaches(gpu, partition, minor) && list_add(list, (struct gpu_client){.pid = gone ? 0 : pid}) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* amdgpu_xcp_dev_alloc points the partitions' nodes at the GPU's own DRM device, so its list has them all. */
int drm_clients_read(const char *root, const struct gpu *gpu, const struct partition *partition,
                     struct client_list *list)
{
    char path[PATH_MAX];
    AUTO_FREE char *text = NULL;
    size_t size = 0;

    TEXT_FORMAT(path, "%s/sys/kernel/debug/dri/%u/clients", root, gpu->partitions[0].render_minor);
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    if (!file)
        return errno == EACCES || errno == EPERM ? -ENOENT : -errno;
    if (getdelim(&text, &size, '\0', file) < 0 || ferror(file))
        return -EIO;
    return parse_rows(text, gpu, partition, list);
}

static unsigned count_queues_on(const char *process, uint32_t gpu_id)
{
    unsigned count = 0;
    char path[PATH_MAX];

    TEXT_FORMAT(path, "%s/queues", process);
    AUTO_CLOSEDIR DIR *queues = opendir(path);
    for (const struct dirent *queue; queues && (queue = readdir(queues));) {
        uint64_t found;
        if (queue->d_name[0] != '.' && file_read_number(&found, "%s/%s/gpuid", path, queue->d_name) == 0 &&
            found == gpu_id)
            count++;
    }
    return count;
}

/* kfd_procfs_add_sysfs_files makes vram_ID for each GPU that the device filter allowed when the context was made. */
static int context_has(const char *context, uint32_t gpu_id, struct gpu_client *client)
{
    AUTO_CLOSE int vram = file_open(O_PATH, "%s/vram_%u", context, gpu_id);
    uint64_t bytes;

    if (vram < 0)
        return vram == -ENOENT ? 0 : vram;
    client->queues += count_queues_on(context, gpu_id);
    if (file_read_number(&bytes, "%s/vram_%u", context, gpu_id) == 0)
        client->vram_bytes += bytes;
    return 1;
}

/* kfd_create_process_sysfs puts a process's secondary contexts below its first. They have their own GPUs and queues. */
static int process_has(const char *process, uint32_t gpu_id, struct gpu_client *client)
{
    AUTO_CLOSEDIR DIR *entries = opendir(process);
    int found = context_has(process, gpu_id, client);

    for (const struct dirent *entry; found >= 0 && entries && (entry = readdir(entries));) {
        char context[PATH_MAX];
        uint32_t number;
        if (!name_number(entry->d_name, "context_", &number))
            continue;
        TEXT_FORMAT(context, "%s/%s", process, entry->d_name);
        int r = context_has(context, gpu_id, client);
        found = r ? r : found;
    }
    return found;
}

int kfd_clients_read(const char *root, const struct partition *partition, struct client_list *list)
{
    char path[PATH_MAX];

    if (!partition->gpu_id)
        return 0;
    TEXT_FORMAT(path, "%s/sys/class/kfd/kfd/proc", root);
    AUTO_CLOSEDIR DIR *processes = opendir(path);
    if (!processes)
        return errno == ENOENT && root[0] ? 0 : -errno; /* a recorded tree has none */
    for (const struct dirent *entry; (entry = readdir(processes));) {
        char process[PATH_MAX];
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid <= 0)
            continue;
        TEXT_FORMAT(process, "%s/%d", path, pid);
        struct gpu_client client = {.pid = pid};
        int r = process_has(process, partition->gpu_id, &client);
        if (r > 0)
            r = list_add(list, client);
        if (r < 0)
            return r;
    }
    return 0;
}
