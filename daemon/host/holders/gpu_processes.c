#include "daemon/host/holders/gpu_processes.h"

#include "common/base/scope.h"
#include "daemon/host/holders/clients.h"
#include "daemon/host/process/cgroup.h"

#include <limits.h>
#include <mntent.h>
#include <string.h>
#include <sys/param.h>

static bool is_duplicate(const struct proc_scan *proc_scan, const struct open_file *file)
{
    for (const struct open_file *earlier = file; earlier-- > proc_scan->files && earlier->pid == file->pid;)
        if (earlier->client_id == file->client_id && earlier->minor == file->minor)
            return true;
    return false;
}

/* A DRM file's count includes the buffers that KFD has mapped through it, so the two are not added up. */
static uint64_t add_up(const struct holder_search *search, const struct proc_scan *proc_scan,
                       const struct client_list *clients, pid_t pid, struct gpu_processes *processes)
{
    uint64_t vram_bytes = 0;

    for (size_t i = 0; i < proc_scan->count; i++) {
        const struct open_file *file = &proc_scan->files[i];

        if (file->pid != pid || !minor_reaches(search->gpu, search->partition, file->minor) ||
            is_duplicate(proc_scan, file))
            continue;
        vram_bytes += file->vram_bytes;
        processes->engine_ns += file->engine_ns;
    }
    for (size_t i = 0; i < clients->count; i++)
        if (clients->clients[i].pid == pid) {
            vram_bytes = MAX(vram_bytes, clients->clients[i].vram_bytes);
            processes->have_queues |= clients->clients[i].queues > 0;
        }
    return vram_bytes;
}

static void insert(struct gpu_processes *processes, const struct gpu_process *process)
{
    unsigned place = 0;

    while (place < processes->count && processes->list[place].vram_bytes >= process->vram_bytes)
        place++;
    if (processes->count == GPU_PROCESSES_MAX)
        processes->left_out++;
    else
        processes->count++;
    if (place == GPU_PROCESSES_MAX)
        return;
    memmove(&processes->list[place + 1], &processes->list[place], (processes->count - 1 - place) * sizeof(*process));
    processes->list[place] = *process;
}

void gpu_processes_read(const struct holder_search *search, const struct proc_scan *proc_scan,
                        const struct holders *holders, struct gpu_processes *processes)
{
    const struct holder_filter *filter = search->filter;
    struct client_list clients = {0};

    if (holders->count == 0)
        return;
    kfd_clients_read(search->root, search->partition, &clients);
    for (const struct holder *holder = holders->list; holder < holders->list + holders->count; holder++) {
        struct gpu_process process = {.pid = holder->process.pid, .uid = holder->process.uid};

        if (holder->kind == HOLDER_HELPER)
            continue;
        TEXT_FORMAT(process.command, "%s", holder->process.command);
        process.vram_bytes = add_up(search, proc_scan, &clients, process.pid, processes);
        process.cgroup_id = cgroup_holding(filter->cgroup_root, filter->cgroups, filter->cgroup_count, process.pid);
        insert(processes, &process);
    }
    client_list_free(&clients);
}

/* The daemon has a /proc of its own, so it looks at init's. The kernel leaves out an option that has its default. */
struct process_hiding process_hiding_read(const char *root)
{
    struct process_hiding hiding = {.hides = !root[0]}; /* in doubt; a recorded tree has no /proc */
    char path[PATH_MAX];

    TEXT_FORMAT(path, "%s/proc/1/mounts", root);
    FILE *mounts = setmntent(path, "re");
    for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
        if (strcmp(mount->mnt_dir, "/proc") != 0)
            continue;
        const char *gid = hasmntopt(mount, "gid");
        hiding.hides = hasmntopt(mount, "hidepid");
        hiding.has_gid = gid && !hasmntopt(mount, "hidepid=ptraceable");
        hiding.gid = gid ? (gid_t)strtoul(gid + strlen("gid="), NULL, 10) : 0;
    }
    if (mounts)
        endmntent(mounts);
    return hiding;
}
