#include "daemon/host/process/cgroup_limits.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/process.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#define COPY_PREFIX "limits-"

enum {
    DIRECTORY = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
    COPIES_MAX = 8, /* nested copies; the outermost limits are the admin's */
    /* A worker that is throttled inside the driver holds up its neighbours, so its periods are short. */
    PERIOD_US = 20000,
    QUOTA_MIN_US = 1000,
};

static const struct setting {
    const char *controller, *file, *unlimited;
} settings[] = {
    {"+memory", "memory.max", "max"}, {"+memory", "memory.high", "max"}, {"+memory", "memory.swap.max", "max"},
    {"+cpu", "cpu.max", "max"},       {"+cpuset", "cpuset.cpus", ""},
};

struct limits {
    uint64_t id;
    char values[COUNT_OF(settings)][1024]; /* "" for none */
};

static void shorten_period(char *value, size_t size)
{
    char *end;
    uint64_t quota = strtoull(value, &end, 10);
    uint64_t period = strtoull(end, NULL, 10);

    quota = period ? quota * PERIOD_US / period : 0;
    text_format(value, size, "%" PRIu64 " %d", quota > QUOTA_MIN_US ? quota : QUOTA_MIN_US, PERIOD_US);
}

/* Returns a bit for each setting that the cgroup limits. */
static int read_limits(int cgroup, struct limits *limits)
{
    int found = 0;

    limits->id = cgroup_id(cgroup);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        char *value = limits->values[i];
        int r = (int)file_read(value, sizeof(limits->values[i]), "/proc/self/fd/%d/%s", cgroup, settings[i].file);
        if (r < 0 && r != -ENOENT)
            return r;
        if (r < 0 || !isdigit((unsigned char)value[0]))
            value[0] = '\0';
        else if (strcmp(settings[i].file, "cpu.max") == 0)
            shorten_period(value, sizeof(limits->values[i]));
        found |= (value[0] != '\0') << i;
    }
    return found;
}

/* Reads the cgroups that have limits, from the top down. Returns a bit for each setting that any of them limits. */
static int read_chain(int root, pid_t client, struct limits chain[COPIES_MAX], size_t *count)
{
    char path[PATH_MAX];
    int found = process_cgroup_path(client, path, sizeof(path));
    AUTO_CLOSE int cgroup = found < 0 ? found : openat(root, ".", DIRECTORY);

    if (cgroup < 0)
        return found < 0 ? found : -errno;
    found = 0;
    for (char *rest = path, *name; *count < COPIES_MAX && (name = strtok_r(rest, "/", &rest));) {
        AUTO_CLOSE int parent = fd_take(&cgroup);
        cgroup = openat(parent, name, DIRECTORY);
        int r = cgroup < 0 ? -errno : read_limits(cgroup, &chain[*count]);
        if (r < 0)
            return r;
        *count += r != 0;
        found |= r;
    }
    return found;
}

/* Limits that the original has lost are lifted. */
static int make_copy(int parent, const struct limits *limits, int needed)
{
    char name[48];

    TEXT_FORMAT(name, COPY_PREFIX "%" PRIu64, limits->id);
    AUTO_CLOSE int copy = cgroup_make(parent, name);
    for (size_t i = 0; copy >= 0 && i < COUNT_OF(settings); i++) {
        const struct setting *setting = &settings[i];
        bool is_set = limits->values[i][0];
        int r =
            needed >> i & 1 ? file_write(setting->controller, "/proc/self/fd/%d/cgroup.subtree_control", parent) : 0;
        if (r == 0)
            r = file_write(is_set ? limits->values[i] : setting->unlimited, "/proc/self/fd/%d/%s", copy, setting->file);
        if (r < 0 && is_set)
            return r;
    }
    return fd_take(&copy);
}

int cgroup_limits_copy(int root, int helpers, pid_t client, struct error *error)
{
    struct limits chain[COPIES_MAX] = {0};
    size_t count = 0;
    int needed = read_chain(root, client, chain, &count);

    if (needed < 0)
        return error_set(error, needed, "cannot read the limits of the caller's cgroup: %m");
    int cgroup = openat(helpers, ".", DIRECTORY);
    if (cgroup < 0)
        cgroup = -errno;
    for (size_t i = 0; cgroup >= 0 && i < count; i++) {
        AUTO_CLOSE int parent = cgroup;
        cgroup = make_copy(parent, &chain[i], needed);
    }
    return cgroup < 0 ? error_set(error, cgroup, "cannot give the worker the limits of the caller's cgroup: %m")
                      : cgroup;
}

static void prune(int root, int parent, const char *name, int depth)
{
    AUTO_CLOSE int fd = openat(parent, name, DIRECTORY);
    AUTO_CLOSEDIR DIR *children = fd < 0 ? NULL : fdopendir(fd);

    if (!children)
        return;
    fd_take(&fd);
    for (const struct dirent *child; depth < COPIES_MAX && (child = readdir(children));) {
        if (strncmp(child->d_name, COPY_PREFIX, strlen(COPY_PREFIX)) != 0)
            continue;
        prune(root, dirfd(children), child->d_name, depth + 1);
        uint64_t id = strtoull(child->d_name + strlen(COPY_PREFIX), NULL, 10);
        AUTO_CLOSE int original = root < 0 ? -ESTALE : cgroup_open_by_id(root, id);
        if (original == -ESTALE)
            unlinkat(dirfd(children), child->d_name, AT_REMOVEDIR);
    }
}

void cgroup_limits_prune(int root, int helpers)
{
    prune(root, helpers, ".", 0);
}
