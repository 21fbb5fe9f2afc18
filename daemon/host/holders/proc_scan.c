#include "daemon/host/holders/proc_scan.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/probe/machine.h"
#include "daemon/host/process/process.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* Without DONT_SYNC a tenant's FUSE server could hold us up. */
static bool is_drm_node(int directory, const char *path, uint32_t *minor)
{
    struct statx found;

    if (statx(directory, path, AT_STATX_DONT_SYNC, STATX_TYPE, &found) < 0 || !S_ISCHR(found.stx_mode) ||
        found.stx_rdev_major != DRM_CHAR_MAJOR)
        return false;
    *minor = found.stx_rdev_minor;
    return true;
}

static int proc_scan_add(struct proc_scan *proc_scan, struct open_file file)
{
    if (proc_scan->count == proc_scan->capacity) {
        size_t capacity = proc_scan->capacity ? 2 * proc_scan->capacity : 64;
        struct open_file *grown = reallocarray(proc_scan->files, capacity, sizeof(*grown));
        if (!grown)
            return -ENOMEM;
        proc_scan->files = grown;
        proc_scan->capacity = capacity;
    }
    proc_scan->files[proc_scan->count++] = file;
    return 0;
}

static unsigned long long fdinfo_field(const char *fdinfo, const char *name, int base)
{
    const char *field = strstr(fdinfo, name);

    return field ? strtoull(field + strlen(name), NULL, base) : 0;
}

/* amdgpu_show_fdinfo has a line for each engine that the file has used. */
static uint64_t engine_time(const char *fdinfo)
{
    uint64_t sum = 0;

    for (const char *line = fdinfo; (line = strstr(line, "\ndrm-engine-")); line++)
        sum += fdinfo_field(line, ":", 10);
    return sum;
}

/* Anyone can get an O_PATH descriptor, which opens nothing. */
static bool read_open_file(pid_t pid, pid_t thread, int fd, struct open_file *file)
{
    char path[64];
    char fdinfo[4096];

    *file = (struct open_file){.pid = pid, .thread = thread, .fd = fd};
    TEXT_FORMAT(path, "/proc/%d/fd/%d", thread, fd);
    if (!is_drm_node(AT_FDCWD, path, &file->minor) ||
        file_read(fdinfo, sizeof(fdinfo), "/proc/%d/fdinfo/%d", thread, fd) < 0)
        return false;
    file->client_id = fdinfo_field(fdinfo, "\ndrm-client-id:", 10);
    file->pasid = (uint32_t)fdinfo_field(fdinfo, "\npasid:", 10);
    file->vram_bytes = fdinfo_field(fdinfo, "\ndrm-memory-vram:", 10) * 1024;
    file->engine_ns = engine_time(fdinfo);
    return !(fdinfo_field(fdinfo, "\nflags:", 8) & O_PATH);
}

bool open_file_lasts(const struct open_file *file)
{
    struct open_file now;

    return file->fd < 0 || (read_open_file(file->pid, file->thread, file->fd, &now) && now.minor == file->minor &&
                            now.client_id == file->client_id);
}

static int add_threads_descriptors(pid_t pid, pid_t thread, void *proc_scan)
{
    char path[64];

    TEXT_FORMAT(path, "/proc/%d/fd", thread);
    AUTO_CLOSEDIR DIR *descriptors = opendir(path);
    for (const struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
        struct open_file file;
        if (entry->d_name[0] != '.' && is_drm_node(dirfd(descriptors), entry->d_name, &file.minor) &&
            read_open_file(pid, thread, (int)strtol(entry->d_name, NULL, 10), &file) &&
            proc_scan_add(proc_scan, file) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int add_descriptors(struct proc_scan *proc_scan, pid_t pid)
{
    return add_threads_descriptors(pid, pid, proc_scan);
}

static int add_mappings(struct proc_scan *proc_scan, pid_t pid)
{
    pid_t thread = process_live_thread(pid);
    char path[128];
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    uint32_t last_minor = UINT32_MAX;

    TEXT_FORMAT(path, "/proc/%d/maps", thread);
    AUTO_FCLOSE FILE *maps = fopen(path, "re");
    while (maps && getline(&line, &size, maps) > 0) {
        struct open_file file = {.pid = pid, .thread = thread, .fd = -1};
        char *end;
        if (!strstr(line, "/dri/"))
            continue;
        unsigned long long from = strtoull(line, &end, 16);
        TEXT_FORMAT(path, "/proc/%d/map_files/%llx-%llx", thread, from, strtoull(end + 1, NULL, 16));
        if (!is_drm_node(AT_FDCWD, path, &file.minor) || file.minor == last_minor)
            continue;
        last_minor = file.minor;
        if (proc_scan_add(proc_scan, file) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int add_the_rest(struct proc_scan *proc_scan, pid_t pid)
{
    int r = process_for_each_other_table(pid, add_threads_descriptors, proc_scan);

    return r < 0 ? r : add_mappings(proc_scan, pid);
}

static int scan_once(struct proc_scan *proc_scan, bool *done, int (*add)(struct proc_scan *proc_scan, pid_t pid))
{
    if (*done)
        return 0;
    AUTO_CLOSEDIR DIR *processes = opendir("/proc");
    if (!processes)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && add(proc_scan, pid) < 0)
            return -ENOMEM;
    }
    *done = true;
    return 0;
}

int proc_scan_descriptors(struct proc_scan *proc_scan)
{
    return scan_once(proc_scan, &proc_scan->has_descriptors, add_descriptors);
}

int proc_scan_the_rest(struct proc_scan *proc_scan)
{
    return scan_once(proc_scan, &proc_scan->has_the_rest, add_the_rest);
}

void proc_scan_free(struct proc_scan *proc_scan)
{
    free(proc_scan->files);
    *proc_scan = (struct proc_scan){0};
}
