#include "daemon/tasks/jobs/sandbox.h"

#include "common/base/file.h"
#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/process.h"
#include "daemon/tasks/jobs/unit.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/bpf.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static int refuse(struct error *error, const char *what)
{
    return error_set(error, -EPERM,
                     "cannot detach a job from here: this process %s, which the job would escape. Submit it from a "
                     "login, or leave out --detach",
                     what);
}

static const char *status_field(const char *status, const char *name)
{
    char label[32];

    TEXT_FORMAT(label, "\n%s:", name);
    const char *line = strstr(status, label); /* the command's name on the first line is escaped */
    return line ? line + strlen(label) : NULL;
}

uint64_t status_number(const char *status, const char *name, int base)
{
    const char *field = status_field(status, name);

    return field ? strtoull(field, NULL, base) : UINT64_MAX;
}

/* The real, effective, saved and file system ids. A process may have run a set-id program since it connected. */
static bool has_only_id(const char *status, const char *name, unsigned id)
{
    const char *field = status_field(status, name);
    char expected[64];

    TEXT_FORMAT(expected, "\t%u\t%u\t%u\t%u\n", id, id, id, id);
    return field && strncmp(field, expected, strlen(expected)) == 0;
}

static bool shares_with_init(pid_t pid, const char *link)
{
    const pid_t pids[] = {1, pid};
    struct statx found[2];

    for (size_t i = 0; i < COUNT_OF(pids); i++) {
        char path[64];

        TEXT_FORMAT(path, "/proc/%d/%s", pids[i], link);
        if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID, &found[i]) < 0)
            return i == 0 && errno == ENOENT; /* the kernel has no such namespaces */
    }
    return found[0].stx_ino == found[1].stx_ino && found[0].stx_mnt_id == found[1].stx_mnt_id;
}

static int check_namespaces(pid_t pid, struct error *error)
{
    static const char *const links[][2] = {
        {"ns/user", "is in a container or a user namespace"}, {"ns/pid", "is in a container or a pid namespace"},
        {"ns/mnt", "has a mount namespace of its own"},       {"ns/net", "has a network namespace of its own"},
        {"ns/ipc", "has an IPC namespace of its own"},        {"ns/uts", "has a UTS namespace of its own"},
        {"ns/cgroup", "has a cgroup namespace of its own"},   {"ns/time", "has a time namespace of its own"},
        {"root", "has a root directory of its own"},
    };

    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (!shares_with_init(pid, links[i][0]))
            return refuse(error, links[i][1]);
    return 0;
}

/* AppArmor's label for no profile, and SELinux's for a login under the targeted policy, both begin with "unconfined".
 */
static bool has_security_label(pid_t pid)
{
    char theirs[256];
    char inits[256];

    file_read(theirs, sizeof(theirs), "/proc/%d/attr/current", pid);
    file_read(inits, sizeof(inits), "/proc/1/attr/current");
    return strcmp(theirs, inits) != 0 && strcmp(theirs, "unconfined") != 0 &&
           fnmatch("unconfined_u:unconfined_r:unconfined_t:*", theirs, 0) != 0;
}

static int check_privileges(pid_t pid, uid_t uid, const char *status, struct error *error)
{
    char init[PROC_STATUS_SIZE];
    int r = (int)file_read(init, sizeof(init), "/proc/1/status");

    if (r < 0)
        return error_set(error, r, "cannot read /proc/1/status: %m");
    if (status_number(status, "Seccomp_filters", 10) != status_number(init, "Seccomp_filters", 10))
        return refuse(error, "has a seccomp filter");
    /* Landlock shows nowhere, and needs this flag. */
    if (status_number(status, "NoNewPrivs", 10) != status_number(init, "NoNewPrivs", 10))
        return refuse(error, "has no_new_privs set, the mark of a sandbox");

    uint64_t held = status_number(status, "CapBnd", 16) & (uid == 0 ? status_number(status, "CapEff", 16) : UINT64_MAX);
    if (status_number(init, "CapBnd", 16) & ~held)
        return refuse(error, "has a reduced set of capabilities");
    return has_security_label(pid) ? refuse(error, "is confined by a security module") : 0;
}

/* 1 if the cgroup itself has a BPF program of one of these types. */
static int has_program(int cgroup, const enum bpf_attach_type *types, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        union bpf_attr query;

        memset(&query, 0, sizeof(query));
        query.query.target_fd = (uint32_t)cgroup;
        query.query.attach_type = types[i];
        /* With these two errors, the kernel has no such programs. */
        if (syscall(SYS_bpf, BPF_PROG_QUERY, &query, sizeof(query)) < 0 && errno != EINVAL && errno != ENOSYS)
            return error_set(error, -errno,
                             "cannot tell whether a detached job would escape a filter, as the daemon cannot list a "
                             "cgroup's BPF programs: %m. Leave out --detach, or have an admin give it CAP_NET_ADMIN");
        if (query.query.prog_cnt > 0)
            return 1;
    }
    return 0;
}

static int check_filters(int cgroup, const char *unit, struct error *error)
{
    static const enum bpf_attach_type filters[] = {
        BPF_CGROUP_DEVICE,        BPF_CGROUP_SYSCTL,          BPF_CGROUP_INET_SOCK_CREATE, BPF_CGROUP_INET4_BIND,
        BPF_CGROUP_INET6_BIND,    BPF_CGROUP_INET4_POST_BIND, BPF_CGROUP_INET6_POST_BIND,  BPF_CGROUP_INET4_CONNECT,
        BPF_CGROUP_INET6_CONNECT, BPF_CGROUP_UDP4_SENDMSG,    BPF_CGROUP_UDP6_SENDMSG,     BPF_CGROUP_GETSOCKOPT,
        BPF_CGROUP_SETSOCKOPT};
    /* systemd also attaches these to count packets, and for a slice's IPAddressDeny=, which the job is under too. */
    static const enum bpf_attach_type packets[] = {BPF_CGROUP_INET_INGRESS, BPF_CGROUP_INET_EGRESS};
    const char *setting = NULL;
    int r = has_program(cgroup, filters, COUNT_OF(filters), error);

    if (r > 0)
        return refuse(error, "is under a device filter or a socket filter");
    r = r < 0 ? r : has_program(cgroup, packets, COUNT_OF(packets), error);
    r = r < 0 ? r : unit_find_limit(unit, r > 0, &setting, error);
    if (r < 0 || !setting)
        return r;
    return error_set(error, -EPERM,
                     "cannot detach a job from here: %s has %s= set, which the job would escape. Leave out --detach",
                     unit, setting);
}

static int check_limits(const char *path, struct error *error)
{
    static const char *const files[] = {"memory.max",  "memory.high", "memory.swap.max", "cpu.max",
                                        "cpuset.cpus", "cpuset.mems", "pids.max",        "io.max"};
    AUTO_CLOSE int root = cgroup_open_root(error);
    AUTO_CLOSE int cgroup = root < 0 ? -1 : openat(root, path + 1, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    char text[256];

    if (cgroup < 0)
        return root < 0 ? root : error_set(error, -errno, "cannot open the caller's cgroup %s: %m", path);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (file_read(text, sizeof(text), "/proc/self/fd/%d/%s", cgroup, files[i]) <= 0 ||
            !isdigit((unsigned char)text[0]))
            continue;
        return error_set(error, -EPERM,
                         "cannot detach a job from here: %s has a limit of its own (%s), which the job would escape. "
                         "Leave out --detach, or have an admin set the limit on your user slice",
                         strrchr(path, '/') + 1, files[i]);
    }
    return check_filters(cgroup, strrchr(path, '/') + 1, error);
}

static bool matches(const char *pattern, const char *path)
{
    return fnmatch(pattern, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
}

/* Only root makes the cgroups down to the unit in a user's slice. Limits further down are the user's own. */
static int check_cgroup(pid_t pid, uid_t uid, char slice[SLICE_NAME_SIZE], struct error *error)
{
    char path[PATH_MAX];
    char what[256];
    struct process process = {0};
    int r = process_cgroup_path(pid, path, sizeof(path));

    if (r < 0)
        return error_set(error, r, "cannot find the caller's cgroup: %m");
    process_parse_cgroup(path, &process);
    /* Root with all of its privileges could start any unit that it likes. */
    if (uid == 0 && matches("/system.slice/*.service", path) && !strstr(path, "slurm")) {
        text_format(slice, SLICE_NAME_SIZE, "user-0.slice");
        return 0;
    }
    if (!matches("/user.slice/user-*.slice/session-*.scope", path) &&
        !matches("/user.slice/user-*.slice/user@*.service", path) &&
        !matches("/user.slice/user-*.slice/" JOB_UNIT_PREFIX "*.service", path)) {
        TEXT_FORMAT(what, "belongs to a batch job or a service (%s)",
                    process.unit[0] ? process.unit : "the root cgroup");
        return refuse(error, what);
    }
    TEXT_FORMAT(what, "user-%u.slice", uid);
    if (uid != 0 && strcmp(process.slice, what) != 0)
        return error_set(error, -EPERM,
                         "cannot detach a job from another user's login (%s), as after su or sudo: log in as yourself, "
                         "or leave out --detach",
                         process.slice);
    text_format(slice, SLICE_NAME_SIZE, "%s", process.slice);
    TEXT_FORMAT(path, "/user.slice/%s/%s", process.slice, process.unit);
    return check_limits(path, error);
}

int sandbox_check(pid_t pid, uid_t uid, gid_t gid, const char *status, char slice[SLICE_NAME_SIZE], struct error *error)
{
    int r = check_namespaces(pid, error);

    if (r == 0 && (!has_only_id(status, "Uid", uid) || !has_only_id(status, "Gid", gid)))
        return error_set(error, -EPERM, "cannot detach a job from a set-id program: leave out --detach");
    r = r < 0 ? r : check_privileges(pid, uid, status, error);
    return r < 0 ? r : check_cgroup(pid, uid, slice, error);
}
