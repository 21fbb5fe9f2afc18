// SPDX-License-Identifier: MIT OR GPL-2.0
/* Decides every open of a GPU's nodes, and through the same hook which GPUs KFD shows to a process. It reads the task
 * itself, because before Linux 6.1 a device program has no helper for a cgroup's ancestors. Two more
 * programs follow the forks and exits of jobs' processes.
 *
 * The verifier checks a function that is not static once, whatever the paths that lead to it. Such a function takes
 * and gives only numbers. The frames of nested calls share 512 bytes of stack. */
#include "daemon/host/gate/gate_maps.h"

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

enum {
    REFUSE = 0,
    PASS = 1,
    DRM_CHAR_MAJOR = 226,
    SIGNAL_GROUP_EXIT = 4,
    WRITABLE_BY_OTHERS = 022,
    NS_PER_TICK = 10000000
};

/* Only the fields that we use; libbpf finds them in the running kernel. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
typedef struct {
    __u32 val;
} kuid_t;
struct kernfs_iattrs {
    kuid_t ia_uid;
};
struct kernfs_node {
    const char *name;
    __u64 id;
    __u16 mode;
    struct kernfs_iattrs *iattr; /* NULL while root owns it */
};
struct cgroup_subsys_state {
    struct cgroup_subsys_state *parent;
};
struct cgroup {
    struct cgroup_subsys_state self; /* first, so a parent's address is its cgroup's */
    int level;
    struct kernfs_node *kn;
};
struct css_set {
    struct cgroup *dfl_cgrp;
};
struct pid_namespace {
    struct task_struct *child_reaper;
};
struct upid {
    struct pid_namespace *ns;
};
struct pid {
    unsigned int level;
    struct upid numbers[1];
};
struct path {
    struct dentry *dentry;
};
struct fs_struct {
    struct path root;
};
struct nsproxy {
    struct cgroup_namespace *cgroup_ns;
};
struct cred {
    struct user_namespace *user_ns;
};
typedef struct {
    int counter;
} atomic_t;
struct signal_struct {
    atomic_t live;
    int group_exit_code;
    unsigned int flags;
};
struct task_struct {
    int pid;
    int tgid;
    int exit_code;
    struct signal_struct *signal;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    __u64 start_boottime;
    const struct cred *cred;
    char comm[16];
    struct fs_struct *fs;
    struct nsproxy *nsproxy;
    struct css_set *cgroups;
};
#pragma clang attribute pop

#define MAP(name, map_type, key_type, value_type, entries, flags) \
    struct {                                                      \
        __uint(type, map_type);                                   \
        __type(key, key_type);                                    \
        __type(value, value_type);                                \
        __uint(max_entries, entries);                             \
        __uint(map_flags, flags);                                 \
        __uint(pinning, LIBBPF_PIN_BY_NAME);                      \
    } name SEC(".maps")

MAP(settings, BPF_MAP_TYPE_ARRAY, __u32, struct gate_settings, 1, 0);
MAP(nodes, BPF_MAP_TYPE_HASH, __u32, struct gate_node, 2048, BPF_F_NO_PREALLOC);
/* The rules. A map keeps its name, under which it is pinned. */
MAP(rights, BPF_MAP_TYPE_HASH, struct gate_rule, __u64, 65536, BPF_F_NO_PREALLOC);
MAP(openers, BPF_MAP_TYPE_LRU_HASH, __u32, __u64, 16384, 0); /* exempt processes' start times, by pid */
MAP(refusals, BPF_MAP_TYPE_LRU_HASH, struct gate_refusal_key, struct gate_refusal, 1024, 0);
MAP(marks, BPF_MAP_TYPE_HASH, __u32, struct gate_mark, 65536, BPF_F_NO_PREALLOC);
MAP(mark_counts, BPF_MAP_TYPE_HASH, __u32, __s64, 65536, BPF_F_NO_PREALLOC); /* by user */
MAP(exits, BPF_MAP_TYPE_HASH, __u64, __s32, 16384, BPF_F_NO_PREALLOC);       /* jobs' exit statuses, by cgroup id */
MAP(forks, BPF_MAP_TYPE_LRU_HASH, __u64, __u32, 4096, 0); /* the pid from each job's last fork, by cgroup id */

/* Where the caller is in the cgroup tree. */
struct position {
    __u64 confined; /* the innermost job's cgroup */
    bool complete;
    const char *top;    /* names of its cgroups at depths 1, 2, ... */
    const char *second; /* such as user-1000.slice */
    const char *unit;   /* the outermost that is no slice: only root makes cgroups above it */
};

static __always_inline bool has(struct gate_rule *subject, __u32 permission)
{
    subject->permission = permission;
    return bpf_map_lookup_elem(&rights, subject) != 0;
}

static __always_inline struct task_struct *current_task(void)
{
    return (struct task_struct *)bpf_get_current_task(); // NOLINT(performance-no-int-to-ptr)
}

__noinline int is_slice(__u64 address)
{
    const char *name = (const char *)address; // NOLINT(performance-no-int-to-ptr)
    char text[GATE_UNIT_NAME_SIZE];
    char tail[sizeof(".slice")] = "";
    long size = bpf_probe_read_kernel_str(text, sizeof(text), name);

    bpf_probe_read_kernel(tail, sizeof(tail), name + size - sizeof(tail));
    return !((size < (long)sizeof(tail)) | (tail[0] ^ '.') | (tail[1] ^ 's') | (tail[2] ^ 'l') | (tail[3] ^ 'i') |
             (tail[4] ^ 'c') | (tail[5] ^ 'e'));
}

/* Of a cgroup at depth 1, which only root can make. The kubelet's is kubepods or kubepods.slice. */
__noinline int is_kubepods(__u64 address)
{
    const char *name = (const char *)address; // NOLINT(performance-no-int-to-ptr)
    char head[sizeof("kubepods")] = "";

    bpf_probe_read_kernel_str(head, sizeof(head), name);
    return !((head[0] ^ 'k') | (head[1] ^ 'u') | (head[2] ^ 'b') | (head[3] ^ 'e') | (head[4] ^ 'p') | (head[5] ^ 'o') |
             (head[6] ^ 'd') | (head[7] ^ 's'));
}

static __always_inline void find_position(struct task_struct *task, struct gate_rule *subject,
                                          struct position *position)
{
    struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);

    for (int step = 0; step < GATE_DEPTH_MAX; step++) {
        struct cgroup *parent = (struct cgroup *)BPF_CORE_READ(cgroup, self.parent);
        const char *name = BPF_CORE_READ(cgroup, kn, name);

        subject->id = BPF_CORE_READ(cgroup, kn, id);
        if (has(subject, GATE_RULE_CONFINED))
            position->confined = subject->id;
        if (position->confined || !parent) {
            position->complete = subject->id != 0;
            return;
        }
        if (!is_slice((__u64)name))
            position->unit = name;
        position->second = position->top;
        position->top = name;
        cgroup = parent;
    }
}

__noinline int in_exempt_cgroup(void)
{
    struct task_struct *task = current_task();
    struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);
    struct gate_rule subject = {.kind = GATE_CGROUP};

    for (int step = 0; step < GATE_DEPTH_MAX && cgroup; step++) {
        subject.id = BPF_CORE_READ(cgroup, kn, id);
        if (has(&subject, GATE_RULE_EXEMPT_BELOW))
            return true;
        cgroup = (struct cgroup *)BPF_CORE_READ(cgroup, self.parent);
    }
    return false;
}

/* The directory of the cgroup's ancestor at that depth, or 0 if the cgroup is not so deep. */
__noinline __u64 directory_at(__u64 address, int depth)
{
    struct cgroup *cgroup = (struct cgroup *)address; // NOLINT(performance-no-int-to-ptr)
    int level = BPF_CORE_READ(cgroup, level);

    for (int step = 0; step < GATE_DEPTH_MAX && level - step >= depth; step++) {
        if (level - step == depth)
            return (__u64)BPF_CORE_READ(cgroup, kn);
        cgroup = (struct cgroup *)BPF_CORE_READ(cgroup, self.parent);
    }
    return 0;
}

/* Whether the path of the caller's cgroup, or of one above it, has the permission. A path counts only as far down as
 * nobody but root can have chosen its names. */
__noinline int path_has(__u32 permission)
{
    struct {
        struct gate_rule subject;
        char overflow[GATE_UNIT_NAME_SIZE]; /* for a name that does not fit */
    } key = {.subject.kind = GATE_UNIT};
    struct task_struct *task = current_task();
    __u64 cgroup = (__u64)BPF_CORE_READ(task, cgroups, dfl_cgrp);
    __u64 length = 0;

    for (int depth = 1; depth <= GATE_PATH_DEPTH_MAX; depth++) {
        struct kernfs_node *directory = (void *)directory_at(cgroup, depth); // NOLINT(performance-no-int-to-ptr)

        if (!directory)
            return false;
        key.subject.unit[length] = '/';
        long size = bpf_probe_read_kernel_str(key.subject.unit + length + 1, GATE_UNIT_NAME_SIZE,
                                              BPF_CORE_READ(directory, name));
        if (size <= 0 || size > GATE_UNIT_NAME_SIZE)
            return false;
        length += size;
        if (length >= GATE_UNIT_NAME_SIZE)
            return false;
        if (has(&key.subject, permission))
            return true;
        if (BPF_CORE_READ(directory, iattr, ia_uid.val) | (BPF_CORE_READ(directory, mode) & WRITABLE_BY_OTHERS))
            return false;
    }
    return false;
}

static __always_inline __u64 start_ticks(struct task_struct *task)
{
    return BPF_CORE_READ(task, group_leader, start_boottime) / NS_PER_TICK;
}

static __always_inline const struct gate_mark *mark_of(struct task_struct *task)
{
    __u32 pid = (__u32)BPF_CORE_READ(task, tgid);
    const struct gate_mark *mark = bpf_map_lookup_elem(&marks, &pid);

    return mark && mark->start_ticks == start_ticks(task) ? mark : 0;
}

/* For a process that has been moved out of its job's cgroup. Gives that cgroup's id, also in `subject`, or 0. */
static __always_inline __u64 marked_job(struct task_struct *task, struct gate_rule *subject)
{
    const struct gate_mark *mark = mark_of(task);

    if (!mark)
        return 0;
    subject->id = mark->job;
    if (has(subject, GATE_RULE_CONFINED))
        return subject->id;
    subject->id = mark->outer;
    return has(subject, GATE_RULE_CONFINED) ? subject->id : 0;
}

/* Services have mount namespaces of their own, so it is the root directory that tells a container from them. */
static __always_inline bool in_container(struct task_struct *task)
{
    struct task_struct *init = BPF_CORE_READ(task, thread_pid, numbers[0].ns, child_reaper);

    return !init || BPF_CORE_READ(task, thread_pid, level) != 0 ||
           BPF_CORE_READ(task, cred, user_ns) != BPF_CORE_READ(init, cred, user_ns) ||
           BPF_CORE_READ(task, nsproxy, cgroup_ns) != BPF_CORE_READ(init, nsproxy, cgroup_ns) ||
           BPF_CORE_READ(task, fs, root.dentry) != BPF_CORE_READ(init, fs, root.dentry);
}

static __always_inline int refuse(struct task_struct *task, __u32 permission, enum gate_refusal_cause cause)
{
    struct gate_refusal_key key = {(__u32)bpf_get_current_uid_gid(), cause};
    struct gate_refusal *earlier = bpf_map_lookup_elem(&refusals, &key);
    struct gate_refusal refusal = {bpf_ktime_get_boot_ns(), earlier ? earlier->count + 1 : 1,
                                   (__u32)BPF_CORE_READ(task, tgid), permission, ""};

    BPF_CORE_READ_STR_INTO(&refusal.command, task, comm);
    bpf_map_update_elem(&refusals, &key, &refusal, BPF_ANY);
    return REFUSE;
}

static __always_inline int pass_exempt(struct task_struct *task, struct gate_node *node)
{
    __u32 pid = (__u32)BPF_CORE_READ(task, tgid);
    __u64 start = BPF_CORE_READ(task, group_leader, start_boottime);

    if (node) {
        __sync_fetch_and_add(&node->exempt_opens, 1);
        bpf_map_update_elem(&openers, &pid, &start, BPF_ANY);
    }
    return PASS;
}

enum {
    GRANTED = 1,
    EXEMPT = 2,
    HAS_A_LEASE = 4,
    IN_A_JOB = 8, /* or among the daemon's helpers */
    TOO_DEEP = 16,
    HOST_ROOT = 32,
    CONTAINED_ROOT = 64
};

static __always_inline int rules_for(struct gate_rule *subject, __u32 permission)
{
    return (has(subject, permission) ? GRANTED : 0) | (has(subject, GATE_RULE_EXEMPT) ? EXEMPT : 0) |
           (has(subject, GATE_RULE_KFD) ? HAS_A_LEASE : 0);
}

static __always_inline int unit_rules_for(struct gate_rule *subject, const char *name, __u32 permission)
{
    __builtin_memset(subject, 0, sizeof(*subject));
    subject->kind = GATE_UNIT;
    if (bpf_probe_read_kernel_str(subject->unit, sizeof(subject->unit), name) <= 0)
        return 0;
    return rules_for(subject, permission);
}

/* What the caller's job, user and unit say of the permission. */
__noinline int look_up_caller(__u32 permission)
{
    struct task_struct *task = current_task();
    struct gate_rule subject = {.kind = GATE_CGROUP, .id = BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id)};
    struct position position = {0};
    __u32 uid = (__u32)bpf_get_current_uid_gid();

    if (has(&subject, GATE_RULE_HELPER))
        return IN_A_JOB | GRANTED;
    find_position(task, &subject, &position);
    if (!position.complete)
        return TOO_DEEP;
    if (position.confined || marked_job(task, &subject))
        return IN_A_JOB | (has(&subject, permission) ? GRANTED : has(&subject, GATE_RULE_KFD) ? HAS_A_LEASE : 0);

    int found = uid != 0 ? 0 : in_container(task) ? CONTAINED_ROOT : HOST_ROOT;
    subject.kind = GATE_USER;
    subject.id = uid;
    /* Whoever makes a pod chooses its uid, so that says nothing of the host's user. */
    if (found == HOST_ROOT || (uid != 0 && !is_kubepods((__u64)position.top)))
        found |= rules_for(&subject, permission);
    found |= unit_rules_for(&subject, position.unit, permission);
    if (position.unit != position.top && position.unit != position.second)
        found |= unit_rules_for(&subject, position.second, permission);
    return found;
}

/* `node` is NULL for /dev/kfd. */
static __always_inline int decide(const struct gate_settings *set, struct gate_node *node, __u32 permission)
{
    struct task_struct *task = current_task();
    int found = look_up_caller(permission);

    if (found & TOO_DEEP)
        return refuse(task, permission, GATE_TOO_DEEP);
    /* ROCm asks about every GPU, so a tenant's refusals at other GPUs are not recorded. */
    if (found & IN_A_JOB)
        return found & GRANTED ? PASS : found & HAS_A_LEASE ? REFUSE : refuse(task, permission, GATE_OUTSIDE_LEASE);
    if (node ? node->kind == GATE_UNFENCED : set->kfd_for_all)
        return PASS;
    if (found & EXEMPT || (found & HOST_ROOT && set->host_root_exempt) || in_exempt_cgroup() ||
        path_has(GATE_RULE_EXEMPT))
        return pass_exempt(task, node);
    if (node && node->kind == GATE_MANAGED_CARD)
        return refuse(task, permission, GATE_CARD_NODE);
    if (found & GRANTED || path_has(permission))
        return PASS;
    if (found & HAS_A_LEASE || path_has(GATE_RULE_KFD))
        return REFUSE;
    return refuse(task, permission, found & CONTAINED_ROOT ? GATE_ROOT_IN_CONTAINER : GATE_NO_LEASE);
}

SEC("cgroup/dev")
int gpuvalet_gate(struct bpf_cgroup_dev_ctx *request)
{
    __u32 zero = 0;
    __u32 minor = request->minor;
    __u32 access = request->access_type >> 16;

    if ((request->access_type & 0xffff) != BPF_DEVCG_DEV_CHAR || !(access & (BPF_DEVCG_ACC_READ | BPF_DEVCG_ACC_WRITE)))
        return PASS;
    const struct gate_settings *set = bpf_map_lookup_elem(&settings, &zero);
    if (!set)
        return PASS; /* an array's entry always exists */
    struct gate_node *node = 0;
    __u32 permission = GATE_RULE_KFD;
    if (request->major == DRM_CHAR_MAJOR) {
        node = bpf_map_lookup_elem(&nodes, &minor);
        permission = minor;
        if (!node)
            return PASS;
    } else if (!set->kfd_major || request->major != set->kfd_major || minor != set->kfd_minor) {
        return PASS;
    }
    return decide(set, node, permission);
}

static __always_inline void drop_mark(__u32 pid)
{
    const struct gate_mark *mark = bpf_map_lookup_elem(&marks, &pid);

    if (!mark)
        return;
    __u32 user = mark->user;
    __s64 *count = mark->counted ? bpf_map_lookup_elem(&mark_counts, &user) : 0;
    if (bpf_map_delete_elem(&marks, &pid) == 0 && count)
        __sync_fetch_and_add(count, -1);
}

/* Each user has a share of the map, so that one user's processes leave room for the others'. */
static __always_inline void add_mark(__u32 pid, const struct gate_mark *mark)
{
    __s64 none = 0;

    if (!bpf_map_lookup_elem(&mark_counts, &mark->user))
        bpf_map_update_elem(&mark_counts, &mark->user, &none, BPF_NOEXIST);
    __s64 *count = bpf_map_lookup_elem(&mark_counts, &mark->user);
    if (count && *count < GATE_MARKS_PER_USER && bpf_map_update_elem(&marks, &pid, mark, BPF_NOEXIST) == 0)
        __sync_fetch_and_add(count, 1);
}

/* The kernel calls this before the child first runs. */
SEC("raw_tp/sched_process_fork")
int gpuvalet_fork(struct bpf_raw_tracepoint_args *event)
{
    struct task_struct *parent = (struct task_struct *)event->args[0]; // NOLINT(performance-no-int-to-ptr)
    struct task_struct *child = (struct task_struct *)event->args[1];  // NOLINT(performance-no-int-to-ptr)
    __u32 pid = (__u32)BPF_CORE_READ(child, tgid);

    if (pid != (__u32)BPF_CORE_READ(child, pid))
        return 0;   /* a thread */
    drop_mark(pid); /* the daemon may have marked the pid's last owner as that was exiting */
    const struct gate_mark *mark = mark_of(parent);
    if (!mark || !mark->job)
        return 0;
    struct gate_mark copy = {mark->job, mark->outer, start_ticks(child), false, true, mark->user};
    add_mark(pid, &copy);
    /* After the mark, and before the parent can exit: a listing that has missed both sees this change. */
    bpf_map_update_elem(&forks, &copy.job, &pid, BPF_ANY);
    if (copy.outer)
        bpf_map_update_elem(&forks, &copy.outer, &pid, BPF_ANY);
    return 0;
}

/* The kernel calls this for each thread, and before a pidfd shows the exit. The status is the one that wait gives. */
SEC("raw_tp/sched_process_exit")
int gpuvalet_exit(struct bpf_raw_tracepoint_args *event)
{
    struct task_struct *task = (struct task_struct *)event->args[0]; // NOLINT(performance-no-int-to-ptr)
    const struct gate_mark *mark = mark_of(task);

    if (!mark || BPF_CORE_READ(task, signal, live.counter) != 0)
        return 0;
    __u32 pid = (__u32)BPF_CORE_READ(task, tgid);
    __u64 job = mark->job;
    __s32 status = BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT
                       ? BPF_CORE_READ(task, signal, group_exit_code)
                       : BPF_CORE_READ(task, group_leader, exit_code);
    if (mark->first)
        bpf_map_update_elem(&exits, &job, &status, BPF_NOEXIST);
    drop_mark(pid);
    return 0;
}

/* The kernel keeps the helpers that read a task for programs that may also be used under the GPL. */
char licence[] SEC("license") = "Dual MIT/GPL";
