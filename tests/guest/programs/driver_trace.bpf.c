// SPDX-License-Identifier: MIT OR GPL-2.0
/* Records who calls the driver, which a GPU cannot know. tests/support/guest/driver_trace.py loads it and reads the
 * records. */
#include <linux/bpf.h>
#include <linux/ioctl.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#define DRM_MAJOR 226
#define MINOR_BITS 20
#define KFD_IOCTL_TYPE 'K'
#define DRM_IOCTL_TYPE 'd'

/* Only the fields that we use; libbpf finds them in the running kernel. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct inode {
    __u32 i_rdev;
};
struct kobject {
    const char *name;
    struct kobject *parent;
};
struct attribute {
    const char *name;
};
struct pt_regs {
    unsigned long si, dx;
};
#pragma clang attribute pop

enum kind {
    OPEN,
    CLOSE,
    KFD_OPEN,
    KFD_RELEASE,
    KFD_IOCTL,
    PASID,
    WRITE_BEGIN,
    WRITE_END,
    DRM_IOCTL,
};

struct caller {
    __u32 pid, uid;
    __u32 number; /* a minor, an ioctl or a PASID */
};

struct record {
    __u64 gpu_events, nanoseconds;
    __u32 kind;
    struct caller caller;
    __s64 result;
    char data[128]; /* an ioctl's argument; or a device, its attribute and the text */
};

/* Set by the loader. */
struct shared {
    __u64 gpu_events; /* the emulator writes here how long its log is */
    __u32 kfd_device;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct shared);
} shared SEC(".maps");

/* Of DRM files, because whoever drops the last reference closes one. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, struct caller);
} owners SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 16 << 20);
} records SEC(".maps");

static __always_inline struct shared *get_shared(void)
{
    return bpf_map_lookup_elem(&shared, &(__u32){0});
}

static __always_inline struct record new_record(enum kind kind, __u32 number)
{
    const struct shared *now = get_shared();

    return (struct record){now ? now->gpu_events : 0,
                           bpf_ktime_get_ns(),
                           kind,
                           {bpf_get_current_pid_tgid() >> 32, bpf_get_current_uid_gid(), number}};
}

static __always_inline int emit(struct record *record)
{
    bpf_ringbuf_output(&records, record, sizeof(*record), 0);
    return 0;
}

SEC("fexit/chrdev_open")
int BPF_PROG(on_open, struct inode *inode, void *file, int result)
{
    const struct shared *settings = get_shared();
    __u32 device = inode->i_rdev;
    __u64 key = (__u64)file;

    if (result || !settings || (device >> MINOR_BITS != DRM_MAJOR && device != settings->kfd_device))
        return 0;
    struct record record = new_record(device == settings->kfd_device ? KFD_OPEN : OPEN, device % (1 << MINOR_BITS));
    if (record.kind == OPEN)
        bpf_map_update_elem(&owners, &key, &record.caller, BPF_ANY);
    return emit(&record);
}

SEC("fentry/__fput")
int BPF_PROG(on_close, void *file)
{
    __u64 key = (__u64)file;
    const struct caller *owner = bpf_map_lookup_elem(&owners, &key);

    if (!owner)
        return 0;
    struct record record = new_record(CLOSE, 0);
    record.caller = *owner;
    bpf_map_delete_elem(&owners, &key);
    return emit(&record);
}

/* Some time after a process has exited, kfd_process_wq_release destroys its queues and then removes proc/PID. */
SEC("fentry/sysfs_remove_dir")
int BPF_PROG(on_release, struct kobject *directory)
{
    struct record record = new_record(KFD_RELEASE, 0);

    bpf_probe_read_kernel_str(record.data, sizeof(record.data), directory->parent->name);
    if (bpf_strncmp(record.data, sizeof("proc"), "proc"))
        return 0;
    bpf_probe_read_kernel_str(record.data, sizeof(record.data), directory->name);
    return emit(&record);
}

SEC("fexit/__x64_sys_ioctl")
int BPF_PROG(on_ioctl, struct pt_regs *registers, long result)
{
    enum {
        CREATE_QUEUE = 0x02,
        DESTROY_QUEUE = 0x03,
        UPDATE_QUEUE = 0x07,
        ACQUIRE_VM = 0x15,
        SET_XNACK_MODE = 0x21,
        GEM_CREATE = 0x40,
        USER_QUEUE = 0x56,
    };
    __u32 command = registers->si, number = _IOC_NR(command);
    bool of_kfd = _IOC_TYPE(command) == KFD_IOCTL_TYPE &&
                  (number == CREATE_QUEUE || number == DESTROY_QUEUE || number == UPDATE_QUEUE ||
                   number == ACQUIRE_VM || number == SET_XNACK_MODE);
    bool of_drm = _IOC_TYPE(command) == DRM_IOCTL_TYPE && (number == GEM_CREATE || number == USER_QUEUE);

    if (!of_kfd && !of_drm)
        return 0;
    struct record record = new_record(of_kfd ? KFD_IOCTL : DRM_IOCTL, number);
    record.result = result;
    bpf_probe_read_user(record.data, _IOC_SIZE(command) % sizeof(record.data), (void *)registers->dx);
    return emit(&record);
}

SEC("raw_tp/amdgpu_pasid_allocated")
int BPF_PROG(on_pasid, __u32 pasid)
{
    struct record record = new_record(PASID, pasid);

    return emit(&record);
}

static __always_inline int sysfs_write(enum kind kind, struct kobject *device, struct attribute *file, const char *text,
                                       long result)
{
    struct record record = new_record(kind, 0);

    record.result = result;
    bpf_probe_read_kernel_str(record.data, 16, device->name);
    bpf_probe_read_kernel_str(record.data + 16, 48, file->name);
    bpf_probe_read_kernel_str(record.data + 64, 64, text);
    return emit(&record);
}

SEC("fentry/dev_attr_store")
int BPF_PROG(on_write, struct kobject *device, struct attribute *file, const char *text)
{
    return sysfs_write(WRITE_BEGIN, device, file, text, 0);
}

SEC("fexit/dev_attr_store")
int BPF_PROG(on_written, struct kobject *device, struct attribute *file, const char *text, __u64 count, long result)
{
    return sysfs_write(WRITE_END, device, file, text, result);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
