#include "daemon/host/gate/gate_load.h"

#include "common/base/hash.h"
#include "common/base/scope.h"
#include "common/probe/lockdown.h"
#include "daemon/host/gate/gate.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#define LINK_PATH GATE_PIN_DIRECTORY "/link"
#define LABEL_PATH GATE_PIN_DIRECTORY "/label" /* a symbolic link, the only text that this file system holds */

static const struct tracepoint {
    const char *name, *program, *path;
} tracepoints[] = {
    {"sched_process_exit", "gpuvalet_exit", GATE_PIN_DIRECTORY "/exit_link"},
    {"sched_process_fork", "gpuvalet_fork", GATE_PIN_DIRECTORY "/fork_link"},
};

/* The program is embedded in the daemon, so that the two cannot be of different versions. */
extern const unsigned char gate_object[];
extern const unsigned long gate_object_size;

static int print_warnings(enum libbpf_print_level level, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

static int print_warnings(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level == LIBBPF_WARN ? vfprintf(stderr, format, arguments) : 0;
}

static int prepare_pins(struct error *error)
{
    struct statfs filesystem;

    if (statfs("/sys/fs/bpf", &filesystem) < 0 || (uint32_t)filesystem.f_type != BPF_FS_MAGIC)
        return error_set(error, -ENOENT, "the gate needs a BPF file system: run `mount -t bpf bpf /sys/fs/bpf`");
    if (access("/sys/kernel/btf/vmlinux", F_OK) < 0)
        return error_set(error, -ENOENT,
                         "the gate needs the kernel's type information, and /sys/kernel/btf/vmlinux is missing: boot a "
                         "kernel built with CONFIG_DEBUG_INFO_BTF, or set Enforce=no");
    if (mkdir(GATE_PIN_DIRECTORY, 0700) < 0 && errno != EEXIST)
        return error_set(error, -errno, "cannot make %s: %m", GATE_PIN_DIRECTORY);
    /* A BPF file system is world-writable unless it was mounted with a mode. */
    struct stat directory;
    if (lstat(GATE_PIN_DIRECTORY, &directory) < 0 || !S_ISDIR(directory.st_mode) || directory.st_uid != 0)
        return error_set(error, -EPERM, "%s is not root's directory: remove it", GATE_PIN_DIRECTORY);
    return 0;
}

static int attach_program(int program, int cgroup_root, bool *was_attached, struct error *error)
{
    AUTO_CLOSE int link = bpf_obj_get(LINK_PATH);

    *was_attached = link >= 0 && bpf_link_update(link, program, NULL) == 0;
    if (*was_attached)
        return 0;
    if (link >= 0 && errno != ENOLINK)
        return error_set(error, -errno, "cannot replace the gate's program: %m. The old one stays in force");
    unlink(LINK_PATH);
    /* A link always leaves room for other programs, here and below. */
    AUTO_CLOSE int fresh = bpf_link_create(program, cgroup_root, BPF_CGROUP_DEVICE, NULL);
    if (fresh < 0)
        return error_set(error, -errno,
                         "cannot attach the gate to the root cgroup: %m. `bpftool cgroup show /sys/fs/cgroup` shows "
                         "whether another device program is attached without `multi`");
    if (bpf_obj_pin(fresh, LINK_PATH) < 0)
        return error_set(error, -errno, "cannot pin the gate at %s: %m", LINK_PATH);
    return 0;
}

/* Such a link cannot be updated. The new one replaces the old once it is attached, so that no event is missed. */
static int attach_tracepoint(const struct bpf_object *object, const struct tracepoint *tracepoint, struct error *error)
{
    static const char draft[] = GATE_PIN_DIRECTORY "/new_link";
    int program = bpf_program__fd(bpf_object__find_program_by_name(object, tracepoint->program));

    unlink(draft);
    AUTO_CLOSE int link = bpf_raw_tracepoint_open(tracepoint->name, program);
    if (link < 0 || bpf_obj_pin(link, draft) < 0 || rename(draft, tracepoint->path) < 0)
        return error_set(error, -errno,
                         "cannot attach the gate to the tracepoint %s: %m. Check that no security module forbids "
                         "tracing, or set Enforce=no",
                         tracepoint->name);
    return 0;
}

static int attach_programs(const struct bpf_object *object, int cgroup_root, bool *was_attached, struct error *error)
{
    int filter = bpf_program__fd(bpf_object__find_program_by_name(object, "gpuvalet_gate"));
    int r = 0;

    for (size_t i = 0; r == 0 && i < COUNT_OF(tracepoints); i++)
        r = attach_tracepoint(object, &tracepoints[i], error);
    return r < 0 ? r : attach_program(filter, cgroup_root, was_attached, error);
}

struct label {
    char text[48];
};

/* Pairs the embedded program's hash with the id of the attached program. Empty when none is attached. */
static struct label make_label(void)
{
    AUTO_CLOSE int link = bpf_obj_get(LINK_PATH);
    struct bpf_link_info info = {0};
    uint32_t size = sizeof(info);
    struct label label = {""};

    if (link < 0 || bpf_obj_get_info_by_fd(link, &info, &size) < 0 || !info.cgroup.cgroup_id)
        return label;
    TEXT_FORMAT(label.text, "%" PRIx64 "-%u", hash_bytes(gate_object, gate_object_size), info.prog_id);
    return label;
}

/* Loading is most of a restart's time, during which nothing is granted. */
static bool is_up_to_date(void)
{
    struct label found = {""};
    struct gate gate;

    if (readlink(LABEL_PATH, found.text, sizeof(found.text) - 1) <= 0 || strcmp(found.text, make_label().text) != 0 ||
        gate_open(&gate, &(struct error){0}) < 0)
        return false;
    gate_close(&gate);
    for (size_t i = 0; i < COUNT_OF(tracepoints); i++)
        if (access(tracepoints[i].path, F_OK) < 0)
            return false;
    return true;
}

static bool has_capability(int capability)
{
    return prctl(PR_CAPBSET_READ, capability) > 0 || prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) > 0;
}

/* The kernel answers EPERM or EINVAL for nearly all of these causes. */
static const char *cause_of_refusal(int r)
{
    struct utsname system = {0};

    uname(&system);
    if (lockdown_keeps_gate_out(""))
        return LOCKDOWN_CAUSE "; " LOCKDOWN_REMEDY;
    if (!has_capability(CAP_BPF) || !has_capability(CAP_PERFMON) || !has_capability(CAP_NET_ADMIN))
        return "gpuvaletd's sandbox lacks CAP_BPF, CAP_PERFMON or CAP_NET_ADMIN; see its CapabilityBoundingSet=";
    if (r == -EPERM)
        return "a user namespace, a system call filter or a security module denies gpuvaletd the bpf call; run it on "
               "the host, with the unit that comes with it";
    if (strverscmp(system.release, "6.1") < 0)
        return "it needs Linux 6.1 or later; boot a newer kernel, or set Enforce=no";
    if (r == -ENOSYS || libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_CGROUP_DEVICE, NULL) == 0)
        return "the kernel was built without CONFIG_BPF_SYSCALL or CONFIG_CGROUP_BPF; boot another, or set Enforce=no";
    if (libbpf_probe_bpf_helper(BPF_PROG_TYPE_CGROUP_DEVICE, BPF_FUNC_probe_read_kernel, NULL) == 0)
        return "the kernel was built without CONFIG_BPF_EVENTS; boot another, or set Enforce=no";
    return "`journalctl -u gpuvalet` has the verifier's reason; Enforce=no runs without the gate";
}

int gate_attach(int cgroup_root, bool *was_attached, struct error *error)
{
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "gpuvalet", .pin_root_path = GATE_PIN_DIRECTORY);

    int r = prepare_pins(error);
    if (r < 0)
        return r;
    *was_attached = is_up_to_date();
    if (*was_attached)
        return 0;
    unlink(LABEL_PATH);
    libbpf_set_print(print_warnings);
    struct bpf_object *object = bpf_object__open_mem(gate_object, gate_object_size, &options);
    if (!object)
        return error_set(error, -errno, "cannot read the gate's program: %m");
    r = bpf_object__load(object);
    if (r < 0)
        error_set(error, r, "the gate cannot be loaded (%m): %s", cause_of_refusal(r));
    else
        r = attach_programs(object, cgroup_root, was_attached, error);
    bpf_object__close(object);
    if (r == 0 && symlink(make_label().text, LABEL_PATH) < 0)
        return 0; /* the next start just loads it again */
    return r;
}

bool gate_is_attached(void)
{
    return access(LINK_PATH, F_OK) == 0;
}

int gate_detach(struct error *error)
{
    AUTO_CLOSEDIR DIR *pins = opendir(GATE_PIN_DIRECTORY);

    if (!pins)
        return errno == ENOENT ? 0 : error_set(error, -errno, "cannot open %s: %m", GATE_PIN_DIRECTORY);
    /* Unpinning alone detaches a little later. */
    AUTO_CLOSE int link = bpf_obj_get(LINK_PATH);
    if (link >= 0 && bpf_link_detach(link) < 0)
        return error_set(error, -errno, "cannot detach the gate: %m");
    for (const struct dirent *pin; (pin = readdir(pins));)
        if (pin->d_name[0] != '.')
            unlinkat(dirfd(pins), pin->d_name, 0);
    if (rmdir(GATE_PIN_DIRECTORY) < 0)
        return error_set(error, -errno, "cannot remove %s: %m", GATE_PIN_DIRECTORY);
    return 0;
}
