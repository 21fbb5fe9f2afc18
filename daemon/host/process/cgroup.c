#include "daemon/host/process/cgroup.h"

#include "common/base/deadline.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

enum {
    DIRECTORY = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
    FILEID_KERNFS = 0xfe
};

static int open_below(int parent, const char *name)
{
    int fd = openat(parent, name, DIRECTORY);

    return fd < 0 ? -errno : fd;
}

int cgroup_open_root(struct error *error)
{
    static const char *const mounts[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"};

    for (size_t i = 0; i < COUNT_OF(mounts); i++) {
        AUTO_CLOSE int root = open_below(AT_FDCWD, mounts[i]);
        struct statfs filesystem;
        if (root < 0 || fstatfs(root, &filesystem) < 0 || filesystem.f_type != CGROUP2_SUPER_MAGIC)
            continue;
        if (faccessat(root, "cgroup.type", F_OK, 0) == 0)
            return error_set(
                error, -ENOTSUP,
                "%s is a container's cgroup, not the host's root: run gpuvaletd on the host, or set Enforce=no",
                mounts[i]);
        return fd_take(&root);
    }
    return error_set(error, -ENOTSUP,
                     "the gate needs cgroup version 2, and this host mounts only version 1: boot with "
                     "systemd.unified_cgroup_hierarchy=1, or set Enforce=no");
}

int cgroup_make(int parent, const char *name)
{
    if (mkdirat(parent, name, 0755) < 0 && errno != EEXIST)
        return -errno;
    return open_below(parent, name);
}

struct job_name {
    char text[48];
};

static struct job_name job_name(uint64_t lease_id)
{
    struct job_name name;

    TEXT_FORMAT(name.text, JOB_CGROUP_PREFIX "%" PRIu64, lease_id);
    return name;
}

static bool is_owned_by_root(int cgroup)
{
    struct stat inode;

    return fstat(cgroup, &inode) == 0 && inode.st_uid == 0;
}

/* Whoever made a cgroup of this name earlier may have put processes in it, or may still do so. A tenant can own the
 * parent, and so can swap the new cgroup for their own before it is opened. */
int cgroup_make_job(int parent, uint64_t lease_id)
{
    struct job_name name = job_name(lease_id);

    unlinkat(parent, name.text, AT_REMOVEDIR);
    if (mkdirat(parent, name.text, 0755) < 0)
        return -errno;
    AUTO_CLOSE int job = open_below(parent, name.text);
    return job >= 0 && !is_owned_by_root(job) ? -EEXIST : fd_take(&job);
}

uint64_t cgroup_id(int cgroup)
{
    struct stat inode;

    return fstat(cgroup, &inode) < 0 ? 0 : inode.st_ino;
}

int cgroup_open_by_id(int root, uint64_t id)
{
    AUTO_FREE struct file_handle *handle = malloc(sizeof(*handle) + sizeof(id));

    if (!handle)
        return -ENOMEM;
    handle->handle_bytes = sizeof(id);
    handle->handle_type = FILEID_KERNFS;
    memcpy(handle->f_handle, &id, sizeof(id));
    int fd = open_by_handle_at(root, handle, DIRECTORY);
    return fd < 0 ? -errno : fd;
}

uint64_t cgroup_id_at(int root, const char *path)
{
    struct stat inode;

    return fstatat(root, path + strspn(path, "/"), &inode, AT_EMPTY_PATH) < 0 ? 0 : inode.st_ino;
}

static uint64_t holding_thread(int root, const uint64_t *ids, size_t count, pid_t thread)
{
    char path[PATH_MAX];

    if (thread_cgroup_path(thread, path, sizeof(path)) < 0)
        return 0;
    for (char *last; (last = strrchr(path, '/')); *last = '\0') {
        uint64_t id = cgroup_id_at(root, path);

        for (size_t i = 0; i < count; i++)
            if (ids[i] == id)
                return id;
    }
    return 0;
}

/* The main thread first, because the process can stall the search for another thread. */
uint64_t cgroup_holding(int root, const uint64_t *ids, size_t count, pid_t pid)
{
    if (count == 0)
        return 0;

    uint64_t id = holding_thread(root, ids, count, pid);
    return id ? id : holding_thread(root, ids, count, process_live_thread(pid));
}

bool cgroup_holds(int root, uint64_t id, pid_t pid)
{
    return cgroup_holding(root, &id, 1, pid) != 0;
}

int cgroup_move(int cgroup, pid_t pid)
{
    char text[16];

    TEXT_FORMAT(text, "%d", pid);
    return file_write(text, "/proc/self/fd/%d/cgroup.procs", cgroup);
}

static int depth_of(const char *path)
{
    int depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static FILE *open_process_list(int cgroup)
{
    char path[64];

    TEXT_FORMAT(path, "/proc/self/fd/%d/cgroup.procs", cgroup);
    return fopen(path, "re");
}

/* Returns 0 for a process in another pid namespace, and -1 at the end. */
static pid_t next_process(FILE *list)
{
    char line[32];

    return list && fgets(line, sizeof(line), list) ? (pid_t)strtol(line, NULL, 10) : -1;
}

static bool lists_process(int cgroup, pid_t pid)
{
    AUTO_FCLOSE FILE *list = open_process_list(cgroup);

    for (pid_t listed; (listed = next_process(list)) >= 0;)
        if (listed == pid)
            return true;
    return false;
}

/* The kernel takes only a pid, which is that process's for as long as the pidfd shows no exit. */
static int move_pinned(int cgroup, pid_t pid, int pidfd)
{
    int r = process_wait(pidfd, 0) ? -ESRCH : cgroup_move(cgroup, pid);

    return r == 0 && process_wait(pidfd, 0) ? -ESRCH : r;
}

/* The tenant chooses the cgroup's path, so check that the opened cgroup really lists the caller. */
static int open_callers_cgroup(int root, pid_t pid, int pidfd, uint64_t lease_id, struct error *error)
{
    enum {
        LEVELS_LEFT_TO_THE_JOB = 8
    };
    char path[PATH_MAX] = ".";
    int r = process_cgroup_path(pid, path + 1, sizeof(path) - 1);

    if (r < 0)
        return error_set(error, r, "cannot find the caller's cgroup: %m");
    if (depth_of(path) > CGROUP_DEPTH_MAX - LEVELS_LEFT_TO_THE_JOB)
        return error_set(error, -ELOOP,
                         "the caller's cgroup is %d levels deep, and the gate follows %d: run it from higher up",
                         depth_of(path), CGROUP_DEPTH_MAX - LEVELS_LEFT_TO_THE_JOB);
    AUTO_CLOSE int own = open_below(root, path);
    if (own < 0)
        return error_set(error, own, "cannot open the caller's cgroup %s: %m", path + 1);
    if (!lists_process(own, pid))
        return error_set(error, -ESRCH,
                         "the cgroup %s does not list the caller, which has moved or is in a threaded cgroup: try "
                         "again, or use `gpuvalet reserve`",
                         path + 1);
    if (strcmp(strrchr(path, '/') + 1, job_name(lease_id).text) != 0 || !is_owned_by_root(own))
        return fd_take(&own);
    /* The caller is in the job's cgroup already: an earlier attempt was killed after moving it. */
    AUTO_CLOSE int parent = open_below(own, "..");
    r = parent < 0 ? parent : move_pinned(parent, pid, pidfd);
    return r < 0 ? error_set(error, r, "cannot take the caller out of %s: %m", path + 1) : fd_take(&parent);
}

int cgroup_enter_job(int root, pid_t pid, int pidfd, uint64_t lease_id, struct error *error)
{
    AUTO_CLOSE int own = open_callers_cgroup(root, pid, pidfd, lease_id, error);

    if (own < 0)
        return own;
    AUTO_CLOSE int job = cgroup_make_job(own, lease_id);
    if (job == -EEXIST)
        return error_set(error, job, "the caller's cgroup already has a child %s that is in use: try again",
                         job_name(lease_id).text);
    int r = job < 0 ? job : move_pinned(job, pid, pidfd);
    if (r == 0)
        return fd_take(&job);
    if (job >= 0)
        cgroup_dissolve(root, job);
    unlinkat(own, job_name(lease_id).text, AT_REMOVEDIR);
    if (r == -ESRCH)
        return error_set(error, r, "the caller has gone");
    return error_set(error, r,
                     "cannot give the job a cgroup below the caller's: %m. That one may allow no children; `gpuvalet "
                     "reserve` needs none");
}

int cgroup_for_each_process(int root, int cgroup, void (*act)(pid_t pid, int pidfd, const void *argument),
                            const void *argument)
{
    AUTO_FCLOSE FILE *list = open_process_list(cgroup);
    uint64_t id = cgroup_id(cgroup);
    int count = 0;

    for (pid_t pid; (pid = next_process(list)) >= 0;) {
        /* The pid may have gone to another process since the list was read. */
        AUTO_CLOSE int pidfd = process_open(pid);
        if (pidfd >= 0 && cgroup_holds(root, id, pid)) {
            act(pid, pidfd, argument);
            count++;
        }
    }
    return count;
}

/* Visits children before their parent, down to CGROUP_DEPTH_MAX. */
static void for_each_below(int cgroup, unsigned depth, void (*act)(int parent, const char *name, const void *argument),
                           const void *argument)
{
    AUTO_CLOSE int fd = depth < CGROUP_DEPTH_MAX ? open_below(cgroup, ".") : -1;
    AUTO_CLOSEDIR DIR *children = fd < 0 ? NULL : fdopendir(fd);

    if (!children)
        return;
    fd_take(&fd);
    for (const struct dirent *entry; (entry = readdir(children));) {
        if (entry->d_type != DT_DIR || strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        AUTO_CLOSE int child = open_below(cgroup, entry->d_name);
        for_each_below(child, depth + 1, act, argument);
        act(cgroup, entry->d_name, argument);
    }
}

struct signalling {
    int root, signal;
};

static void signal_process(pid_t pid, int pidfd, const void *signalling)
{
    (void)pid;
    process_signal(pidfd, ((const struct signalling *)signalling)->signal);
}

static void signal_cgroup(int parent, const char *name, const void *signalling)
{
    AUTO_CLOSE int cgroup = open_below(parent, name);

    cgroup_for_each_process(((const struct signalling *)signalling)->root, cgroup, signal_process, signalling);
}

void cgroup_signal(int root, int cgroup, int signal)
{
    const struct signalling signalling = {root, signal};

    /* cgroup.kill also catches what forks meanwhile. */
    if (signal == SIGKILL && file_write("1", "/proc/self/fd/%d/cgroup.kill", cgroup) == 0)
        return;
    signal_cgroup(cgroup, ".", &signalling);
    for_each_below(cgroup, 0, signal_cgroup, &signalling);
}

bool cgroup_wait_empty(int cgroup, uint64_t timeout_ms)
{
    AUTO_CLOSE int events = openat(cgroup, "cgroup.events", O_RDONLY | O_CLOEXEC);
    uint64_t deadline = deadline_after(timeout_ms);

    if (events < 0)
        return errno == ENOENT;
    for (;;) {
        char text[128] = "";
        if (pread(events, text, sizeof(text) - 1, 0) < 0)
            return errno == ENODEV;
        if (strstr(text, "populated 0"))
            return true;
        int left = deadline_left(deadline);
        if (left == 0)
            return false;
        struct pollfd change = {.fd = events, .events = POLLPRI};
        poll(&change, 1, left);
    }
}

static void move_process(pid_t pid, int pidfd, const void *cgroup)
{
    move_pinned(*(const int *)cgroup, pid, pidfd);
}

void cgroup_dissolve(int root, int cgroup)
{
    enum {
        PASSES = 16
    }; /* the processes may be forking */
    AUTO_CLOSE int parent = open_below(cgroup, "..");

    for (int pass = 0; parent >= 0 && pass < PASSES; pass++)
        if (cgroup_for_each_process(root, cgroup, move_process, &parent) == 0)
            return;
}

static void remove_cgroup(int parent, const char *name, const void *unused)
{
    (void)unused;
    unlinkat(parent, name, AT_REMOVEDIR);
}

int cgroup_remove_job(int cgroup, uint64_t lease_id)
{
    AUTO_CLOSE int parent = open_below(cgroup, "..");

    if (parent < 0)
        return parent;
    for_each_below(cgroup, 0, remove_cgroup, NULL);
    return unlinkat(parent, job_name(lease_id).text, AT_REMOVEDIR) < 0 && errno != ENOENT ? -errno : 0;
}
