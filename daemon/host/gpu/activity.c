#include "daemon/host/gpu/activity.h"

#include "common/base/file.h"
#include "common/base/hash.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/fences.h"
#include "daemon/host/gpu/user_queues.h"
#include "daemon/host/holders/clients.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

enum {
    FIRST_GC_WITH_MES = 110000,
    FIRST_GC_WITH_XCCS_AND_MES = 120100,
};

struct reading {
    const struct holder_search *search;
    const struct proc_scan *proc_scan;
    struct activity_scope scope;
    struct user_queues queues;
    bool has_queues, has_files;
    struct activity activity;
};

bool activity_may_dump_descriptors(const struct machine *machine)
{
    for (const struct gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++)
        if (gpu_is_mi300_class(gpu) || gpu->gc_version >= FIRST_GC_WITH_XCCS_AND_MES)
            return false;
    return true;
}

/* A sum, so that the order of the counters does not matter. The value comes first, as a change in the last bytes of
 * this hash could cancel out another counter's. */
static void add_counter(struct reading *reading, uint64_t owner, uint64_t name, uint64_t value)
{
    char text[64];

    TEXT_FORMAT(text, "%" PRIx64 " %" PRIx64 " %" PRIx64, value, name, owner);
    reading->activity.counters += hash_bytes(text, strlen(text));
}

/* Such a queue's work passes the kernel by, and amdgpu_mqd_info_read does not show where its pointers are. */
static bool has_drm_user_queue(const char *root, uint64_t client_id)
{
    char path[PATH_MAX];

    TEXT_FORMAT(path, "%s/sys/kernel/debug/dri/client-%" PRIu64, root, client_id);
    AUTO_CLOSEDIR DIR *entries = opendir(path);
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        if (strncmp(entry->d_name, "queue_", strlen("queue_")) == 0)
            return true;
    return false;
}

static void add_drm_files(struct reading *reading, pid_t pid)
{
    const struct holder_search *search = reading->search;

    for (size_t i = 0; i < reading->proc_scan->count; i++) {
        const struct open_file *file = &reading->proc_scan->files[i];

        if (file->pid != pid || !minor_reaches(search->gpu, search->partition, file->minor))
            continue;
        reading->has_files = true;
        reading->activity.unknown |= !file->client_id || has_drm_user_queue(search->root, file->client_id);
        if (file->engine_ns)
            add_counter(reading, 0, file->client_id, file->engine_ns);
    }
}

/* A list that cannot be read stays short, which add_kfd_queues notices. */
static void find_queues(struct reading *reading)
{
    const struct holder_search *search = reading->search;
    bool has_runlists = search->gpu->gc_version < FIRST_GC_WITH_MES;
    char path[PATH_MAX];

    TEXT_FORMAT(path, "%s/sys/kernel/debug/kfd/%s", search->root, has_runlists ? "rls" : "mqds");
    AUTO_FCLOSE FILE *file = has_runlists || reading->scope.may_dump_descriptors ? fopen(path, "re") : NULL;
    if (file && has_runlists)
        user_queues_parse_runlists(file, search->partition->gpu_id, &reading->queues);
    else if (file)
        user_queues_parse_descriptors(file, search->partition->gpu_id, search->gpu->gc_version, &reading->queues);
}

static bool owns_queue(const struct proc_scan *proc_scan, pid_t pid, const struct user_queue *queue)
{
    for (size_t i = 0; queue->pasid && i < proc_scan->count; i++)
        if (proc_scan->files[i].pid == pid && proc_scan->files[i].pasid == queue->pasid)
            return true;
    return queue->pid == pid;
}

/* KFD's processes map their buffers at the same address for the CPU as for the GPU. process_vm_readv cannot read a
 * mapping of the driver's memory, and this file can. */
static void add_kfd_queues(struct reading *reading, const struct gpu_client *client)
{
    AUTO_CLOSE int memory = file_open(O_RDONLY, "/proc/%d/mem", process_live_thread(client->pid));
    unsigned found = 0;

    if (!reading->has_queues)
        find_queues(reading);
    reading->has_queues = true;
    for (size_t i = 0; memory >= 0 && i < reading->queues.count; i++) {
        const struct user_queue *queue = &reading->queues.list[i];
        uint64_t pointer;

        if (!owns_queue(reading->proc_scan, client->pid, queue) ||
            pread(memory, &pointer, sizeof(pointer), (off_t)queue->write_pointer_address) != sizeof(pointer))
            continue;
        add_counter(reading, (uint64_t)client->pid, queue->write_pointer_address, pointer);
        found++;
    }
    reading->activity.unknown |= found != client->queues;
}

static void add_kfd_context(struct reading *reading, const struct client_list *clients, const struct holder *holder)
{
    for (const struct gpu_client *client = clients->clients; client < clients->clients + clients->count; client++) {
        if (client->pid != holder->process.pid || holder->kind == HOLDER_MONITOR)
            continue;
        /* A program's start and end count, as it may do all its work between two readings. */
        add_counter(reading, (uint64_t)client->pid, 0, holder->process.start_ticks);
        if (client->queues)
            add_kfd_queues(reading, client);
    }
}

/* kfd_get_cu_occupancy looks at a partition's first XCC alone, so it shows all waves only in CPX. */
static bool is_known_to_have_no_waves(const struct holder_search *search, const struct client_list *clients)
{
    char mode[8];

    if (file_read(mode, sizeof(mode), GPU_SYSFS "/current_compute_partition", search->root, search->gpu->pci) < 0 ||
        strcmp(mode, "CPX") != 0)
        return false;
    for (const struct gpu_client *client = clients->clients; client < clients->clients + clients->count; client++) {
        uint64_t units;

        if (client->queues && (file_read_number(&units, "%s/sys/class/kfd/kfd/proc/%d/stats_%u/cu_occupancy",
                                                search->root, client->pid, search->partition->gpu_id) < 0 ||
                               units > 0))
            return false;
    }
    return true;
}

/* Only for a GPU with a KFD queue, whose process keeps it awake anyway (kfd_bind_process_to_device). The load is the
 * whole GPU's. */
static void read_load(struct reading *reading, const struct client_list *clients)
{
    const struct holder_search *search = reading->search;
    uint64_t percent;

    if (file_read_number(&percent, GPU_SYSFS "/gpu_busy_percent", search->root, search->gpu->pci) < 0)
        reading->activity.unknown = true;
    else
        reading->activity.loaded =
            percent > 0 && !(search->gpu->partitioned && is_known_to_have_no_waves(search, clients));
}

struct activity activity_read(const struct holder_search *search, const struct proc_scan *proc_scan,
                              const struct holders *holders, struct activity_scope scope)
{
    struct reading reading = {.search = search, .proc_scan = proc_scan, .scope = scope};
    struct activity *activity = &reading.activity;
    struct client_list clients = {0};

    activity->unknown = holders->hidden || kfd_clients_read(search->root, search->partition, &clients) < 0;
    for (const struct holder *holder = holders->list; holder && holder < holders->list + holders->count; holder++) {
        if (holder->kind == HOLDER_HELPER || (holder->kind == HOLDER_OTHER && !scope.counts_others))
            continue;
        add_drm_files(&reading, holder->process.pid);
        add_kfd_context(&reading, &clients, holder);
    }
    if (reading.has_queues)
        read_load(&reading, &clients);
    if (!gpu_is_asleep(search->root, search->gpu)) {
        bool has_debugfs = fences_count(search->root, search->gpu, search->partition, &activity->jobs) == 0;

        activity->has_jobs = has_debugfs && scope.counts_others;
        activity->unknown |= !has_debugfs && reading.has_files; /* DRM user queues would not show */
    }
    client_list_free(&clients);
    user_queues_free(&reading.queues);
    return *activity;
}
