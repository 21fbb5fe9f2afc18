#include "daemon/host/gpu/partition.h"

#include "common/base/backoff.h"
#include "common/base/deadline.h"
#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/gpu/kfd_lock.h"
#include "daemon/host/holders/holders.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>

enum {
    TEARDOWN_MS = 3000,
    RETRY_MS = 50,
    HALT_MS = 600, /* twice GFX_SLICE_PERIOD, since the timer is set again if it finds work, and a margin */
    NAMED_MAX = 6
};

/* The driver does not check for open files, and an open file would keep its old partition's index. Monitors count
 * too. */
static int check_no_open_files(const char *root, const struct gpu *gpu, struct error *error)
{
    static const struct holder_filter nobody;
    struct proc_scan proc_scan = {0};
    int r = 0;

    for (uint32_t i = 0; r == 0 && i < gpu->partition_count; i++) {
        struct holders holders = {0};
        r = holders_find(&(struct holder_search){root, &GATE_ABSENT, gpu, &gpu->partitions[i], &nobody, NULL, NULL},
                         &proc_scan, &holders, error);
        if (r == 0 && holders_block(&holders)) {
            holders_describe(&holders, error->text, sizeof(error->text));
            r = error_set(error, -EBUSY, "it is held open by %s. Close that, and try again", error->text);
        }
        holders_free(&holders);
    }
    proc_scan_free(&proc_scan);
    return r;
}

/* The refusal is kgd2kfd_check_and_lock_kfd's. check_no_open_files has found no process on this GPU, and only older
 * drivers mind those on other GPUs. */
static int explain_busy_driver(const char *root, struct error *error)
{
    AUTO_CLOSEDIR DIR *processes = NULL;
    struct holder named[NAMED_MAX];
    struct holders holders = {.list = named, .exited = 1};

    if (kfd_is_locked(root, 0) > 0)
        return error_set(error, -EBUSY,
                         "the driver has locked KFD. If a GPU is being reset, try again; otherwise reload amdgpu, as "
                         "`gpuvalet doctor` says");
    directory_open(&processes, "%s/sys/class/kfd/kfd/proc", root);
    for (const struct dirent *entry; processes && holders.count < NAMED_MAX && (entry = readdir(processes));) {
        uint32_t pid;
        if (name_number(entry->d_name, "", &pid) && process_read((pid_t)pid, &named[holders.count].process) == 0)
            named[holders.count++].kind = HOLDER_OTHER;
    }
    holders_describe(&holders, error->text, sizeof(error->text));
    return error_set(error, -EBUSY,
                     "the driver refuses while any process on this host has used KFD, on whichever GPU: %s. "
                     "Let that end, and try again",
                     error->text);
}

/* Under isolation a kernel ring's job, the cleaner's too, leaves a timer that restarts KFD's scheduler. A switch does
 * not cancel it, and amdgpu_amdkfd_start_sched would follow the pointer that the switch has cleared. Nothing shows the
 * timer, and isolation may have been turned off since. */
static void outwait_isolation_timer(const struct gpu *gpu)
{
    for (uint64_t end = deadline_after(HALT_MS); gpu->has_isolation && deadline_left(end) > 0;)
        poll(NULL, 0, deadline_left(end));
}

static int try_switch(const char *root, const struct gpu *gpu, enum compute_mode mode, bool *driver_is_busy,
                      struct error *error)
{
    int r = check_no_open_files(root, gpu, error);

    *driver_is_busy = false;
    if (r < 0)
        return r;
    r = file_write(compute_mode_name(mode), GPU_SYSFS "/current_compute_partition", root, gpu->pci);
    *driver_is_busy = r == -EBUSY;
    return r < 0 ? error_set(error, r, "the driver refused %s: %m; see `dmesg`", compute_mode_name(mode)) : 0;
}

int partition_switch_compute(const char *root, const struct gpu *gpu, enum compute_mode mode, struct error *error)
{
    struct partition_offer offer;
    bool driver_is_busy;
    int r;

    outwait_isolation_timer(gpu);
    struct backoff backoff = backoff_start(TEARDOWN_MS, RETRY_MS);
    /* KFD lets go of a process some time after its exit, and tells nobody. */
    while ((r = try_switch(root, gpu, mode, &driver_is_busy, error)) == -EBUSY && backoff_wait(&backoff))
        continue;
    if (r < 0)
        return driver_is_busy ? explain_busy_driver(root, error) : r;
    partition_offer_read(root, gpu, &offer);
    if (offer.current.compute != mode)
        return error_set(error, -EIO, "the driver took %s and does not show it; see `dmesg`", compute_mode_name(mode));
    return 0;
}

static int open_request(int flags, const char *directory, const struct gpu *gpu)
{
    if (gpu->xgmi_hive)
        return file_open(flags, "%s/memory-mode-%" PRIx64, directory, gpu->xgmi_hive);
    return file_open(flags, "%s/memory-mode-%s", directory, gpu->pci);
}

int partition_request_memory(const char *root, const char *directory, const struct gpu *gpu, unsigned memory,
                             struct error *error)
{
    char name[16];

    TEXT_FORMAT(name, "NPS%u", memory);
    int r = file_write(name, GPU_SYSFS "/current_memory_partition", root, gpu->pci);
    if (r < 0)
        return error_set(error, r, "the driver refused %s: %m; see `dmesg`", name);
    AUTO_CLOSE int note = open_request(O_WRONLY | O_CREAT | O_TRUNC, directory, gpu);
    if (note < 0 || dprintf(note, "%s", name) < 0)
        return error_set(error, note < 0 ? note : -errno,
                         "%s takes effect when amdgpu is next loaded, but that cannot be noted in %s: %m", name,
                         directory);
    return 0;
}

unsigned partition_pending_memory(const char *directory, const struct gpu *gpu, const struct partition_offer *offer)
{
    AUTO_CLOSE int note = open_request(O_RDONLY, directory, gpu);
    struct partition_mode requested;
    char name[16] = "";

    if (note < 0 || read(note, name, sizeof(name) - 1) < 0 || partition_mode_parse(name, &requested) < 0)
        return 0;
    return requested.memory == offer->current.memory ? 0 : requested.memory;
}
