#include "daemon/host/process/process.h"

#include "common/base/error.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/kcmp.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* In /proc/PID/stat the command is in brackets, and may itself hold brackets and spaces. */
int process_read_stat(pid_t pid, struct process *process)
{
    enum {
        THREADS_FIELD = 20,
        START_FIELD = 22
    };
    char text[1024];

    if (file_read(text, sizeof(text), "/proc/%d/stat", pid) < 0)
        return -ESRCH;
    const char *open = strchr(text, '(');
    const char *field = strrchr(text, ')');
    if (!open || !field || strlen(field) < 3)
        return -ESRCH;
    TEXT_FORMAT(process->command, "%.*s", (int)(field - open - 1), open + 1);
    bool zombie = field[2] == 'Z' || field[2] == 'X';
    for (int number = 3; number <= START_FIELD; number++) {
        field = strchr(field + 1, ' ');
        if (!field || (number == THREADS_FIELD && zombie && strtol(field, NULL, 10) <= 1))
            return -ESRCH;
    }
    process->start_ticks = strtoull(field, NULL, 10);
    return 0;
}

int process_pin(const struct process *process)
{
    AUTO_CLOSE int pidfd = process_open(process->pid);
    struct process found;

    if (pidfd < 0 || process_read_stat(process->pid, &found) < 0 || found.start_ticks != process->start_ticks)
        return -ESRCH;
    return fd_take(&pidfd);
}

static bool thread_is_exiting(pid_t thread)
{
    char path[64];
    struct statx root;

    TEXT_FORMAT(path, "/proc/%d/root", thread);
    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO, &root) < 0 && errno == ENOENT;
}

pid_t process_live_thread(pid_t pid)
{
    char path[64];

    if (!thread_is_exiting(pid))
        return pid;
    TEXT_FORMAT(path, "/proc/%d/task", pid);
    AUTO_CLOSEDIR DIR *threads = opendir(path);
    for (const struct dirent *entry; threads && (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread > 0 && !thread_is_exiting(thread))
            return thread;
    }
    return pid;
}

static bool share_descriptors(pid_t first, pid_t second)
{
    return syscall(SYS_kcmp, first, second, KCMP_FILES, 0, 0) == 0;
}

int process_for_each_other_table(pid_t pid, int (*visit)(pid_t pid, pid_t thread, void *context), void *context)
{
    char path[64];
    pid_t last = pid;
    int r = 0;

    TEXT_FORMAT(path, "/proc/%d/task", pid);
    AUTO_CLOSEDIR DIR *threads = opendir(path);
    for (const struct dirent *entry; r == 0 && threads && (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread <= 0 || thread == pid || share_descriptors(thread, pid) || share_descriptors(thread, last))
            continue;
        last = thread;
        r = visit(pid, thread, context);
    }
    return r;
}

int process_cgroup_path(pid_t pid, char *path, size_t size)
{
    return thread_cgroup_path(process_live_thread(pid), path, size);
}

int thread_cgroup_path(pid_t thread, char *path, size_t size)
{
    char text[4 * PATH_MAX];
    /* Not file_read, which would take the spaces off the end of a name. The kernel gives it all in one read. */
    AUTO_CLOSE int file = file_open(O_RDONLY, "/proc/%d/cgroup", thread);
    ssize_t length = file < 0 ? file : read(file, text, sizeof(text) - 1);

    if (length < 0)
        return file < 0 ? file : -errno;
    text[length] = '\0';
    /* The kernel allows no newline in a cgroup's name. */
    const char *line = strncmp(text, "0::", 3) == 0 ? text : strstr(text, "\n0::");
    if (!line)
        return -ENOENT;
    line = strstr(line, "0::") + 3;
    size_t path_length = strcspn(line, "\n");
    if (path_length >= size || !line[path_length])
        return -ENAMETOOLONG;
    text_format(path, size, "%.*s", (int)path_length, line);
    return 0;
}

static bool is_slice(const char *name, size_t length)
{
    return length >= strlen(".slice") && strncmp(name + length - strlen(".slice"), ".slice", strlen(".slice")) == 0;
}

void process_parse_cgroup(const char *cgroup_path, struct process *process)
{
    const char *name = cgroup_path + strspn(cgroup_path, "/");

    process->unit[0] = process->slice[0] = '\0';
    process->job = 0;
    TEXT_FORMAT(process->path, "%.*s", (int)sizeof(process->path) - 1, cgroup_path);
    for (int depth = 1; *name; depth++) {
        size_t length = strcspn(name, "/");
        if (!process->unit[0] && !is_slice(name, length))
            TEXT_FORMAT(process->unit, "%.*s", (int)length, name);
        if (!process->unit[0] && depth == 2)
            TEXT_FORMAT(process->slice, "%.*s", (int)length, name);
        if (strncmp(name, JOB_CGROUP_PREFIX, strlen(JOB_CGROUP_PREFIX)) == 0)
            process->job = strtoull(name + strlen(JOB_CGROUP_PREFIX), NULL, 10);
        name += length + (name[length] == '/');
    }
    process->helper = strcmp(cgroup_path, "/" HELPERS_CGROUP "/" TASKS_CGROUP) == 0;
    process->confined = process->job != 0;
}

bool process_is_in(const struct process *process, const char *name)
{
    size_t length = strlen(name);

    if (name[0] != '/')
        return name[0] && (strcmp(process->unit, name) == 0 || strcmp(process->slice, name) == 0);
    return strncmp(process->path, name, length) == 0 && (process->path[length] == '/' || !process->path[length]);
}

int process_read(pid_t pid, struct process *process)
{
    char text[PATH_MAX];

    *process = (struct process){.pid = pid};
    if (pid <= 0 || process_read_stat(pid, process) < 0 || file_read(text, sizeof(text), "/proc/%d/status", pid) < 0)
        return -ESRCH;
    const char *uid = strstr(text, "\nUid:"); /* the command name on an earlier line is escaped */
    if (!uid)
        return -ESRCH;
    process->uid = (uid_t)strtoul(uid + strlen("\nUid:"), NULL, 10);
    if (process_cgroup_path(pid, text, sizeof(text)) == 0)
        process_parse_cgroup(text, process);
    else
        process->confined = true; /* in doubt, not exempt */
    return 0;
}

static bool shares_with_us(pid_t pid, const char *link)
{
    struct statx found[2];
    const pid_t pids[] = {pid, getpid()};

    for (size_t i = 0; i < COUNT_OF(pids); i++) {
        char path[64];
        TEXT_FORMAT(path, "/proc/%d/%s", pids[i], link);
        if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO, &found[i]) < 0)
            return false;
    }
    return found[0].stx_ino == found[1].stx_ino && found[0].stx_dev_major == found[1].stx_dev_major &&
           found[0].stx_dev_minor == found[1].stx_dev_minor;
}

bool process_in_container(pid_t pid)
{
    pid_t thread = process_live_thread(pid);

    return !shares_with_us(thread, "ns/pid") || !shares_with_us(thread, "ns/user") ||
           !shares_with_us(thread, "ns/cgroup") || !shares_with_us(thread, "root");
}

bool process_is_exiting(pid_t pid)
{
    return thread_is_exiting(process_live_thread(pid));
}
