#include "daemon/worker/sandbox/syscall_filter.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/kfd_abi.h"

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define CALL(name) SCMP_SYS(name)

/* libseccomp leaves out a call that this architecture lacks. */
static const int plain_calls[] = {
    /* On descriptors that are already open. */
    CALL(read), CALL(pread64), CALL(write), CALL(pwrite64), CALL(writev), CALL(lseek), CALL(fstat), CALL(fstatfs),
    CALL(ftruncate), CALL(shutdown), CALL(close),
    /* New descriptors that reach nothing outside the process. */
    CALL(memfd_create), CALL(eventfd2), CALL(epoll_create1), CALL(timerfd_create),
    /* Waiting, and time. */
    CALL(epoll_ctl), CALL(epoll_wait), CALL(epoll_pwait), CALL(poll), CALL(ppoll), CALL(timerfd_settime), CALL(futex),
    CALL(sched_yield), CALL(clock_gettime), CALL(clock_nanosleep), CALL(restart_syscall),
    /* The C library's heap and threads. */
    CALL(brk), CALL(munmap), CALL(mremap), CALL(getrandom), CALL(set_robust_list), CALL(rseq), CALL(rt_sigaction),
    CALL(rt_sigprocmask), CALL(rt_sigreturn), CALL(getpid), CALL(gettid), CALL(exit), CALL(exit_group)};

/* Not among them: XNACK, SVM, the debugger, CRIU, SMI events and the trap handler. */
static const uint64_t kfd_requests[] = {AMDKFD_IOC_ALLOC_MEMORY_OF_GPU,
                                        AMDKFD_IOC_FREE_MEMORY_OF_GPU,
                                        AMDKFD_IOC_AVAILABLE_MEMORY,
                                        AMDKFD_IOC_MAP_MEMORY_TO_GPU,
                                        AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU,
                                        AMDKFD_IOC_GET_DMABUF_INFO,
                                        AMDKFD_IOC_IMPORT_DMABUF,
                                        KFD_CALL_EXPORT,
                                        AMDKFD_IOC_CREATE_QUEUE,
                                        AMDKFD_IOC_UPDATE_QUEUE,
                                        AMDKFD_IOC_DESTROY_QUEUE,
                                        AMDKFD_IOC_CREATE_EVENT,
                                        AMDKFD_IOC_SET_EVENT,
                                        AMDKFD_IOC_WAIT_EVENTS,
                                        AMDKFD_IOC_DESTROY_EVENT};

/* To tell which buffer a dma-buf is. */
static const uint64_t drm_requests[] = {DRM_IOCTL_PRIME_FD_TO_HANDLE, DRM_IOCTL_AMDGPU_GEM_MMAP, DRM_IOCTL_GEM_CLOSE};

/* For a client's VRAM that the kernel clears, and for doorbell pages. */
static const uint64_t gem_requests[] = {DRM_IOCTL_AMDGPU_GEM_CREATE, DRM_IOCTL_PRIME_HANDLE_TO_FD};

static const uint64_t fcntl_commands[] = {F_DUPFD_CLOEXEC, F_GETFD, F_GETFL, F_GET_SEALS, F_ADD_SEALS};
static const uint64_t memory_advice[] = {MADV_DONTNEED, MADV_HUGEPAGE};

/* Keeps the first error, so that the rules read as a list. */
struct filter {
    scmp_filter_ctx rules;
    int result;
};

static void add(struct filter *filter, uint32_t action, int call, const struct scmp_arg_cmp *condition)
{
    if (filter->result == 0)
        filter->result = seccomp_rule_add_array(filter->rules, action, call, condition ? 1 : 0, condition);
}

static void allow_masked(struct filter *filter, int call, unsigned argument, uint64_t mask, uint64_t value)
{
    add(filter, SCMP_ACT_ALLOW, call, &(struct scmp_arg_cmp){argument, SCMP_CMP_MASKED_EQ, mask, value});
}

/* For arguments of 32 bits, whose upper halves the kernel ignores. */
static void allow_values(struct filter *filter, int call, unsigned argument, const uint64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        allow_masked(filter, call, argument, UINT32_MAX, values[i]);
}

static void allow_messages(struct filter *filter, int socket)
{
    allow_masked(filter, CALL(recvmsg), 0, UINT32_MAX, (uint64_t)socket);
    allow_masked(filter, CALL(sendmsg), 0, UINT32_MAX, (uint64_t)socket);
}

static void add_rules(struct filter *filter, const struct syscall_filter *syscall_filter)
{
    for (size_t i = 0; i < COUNT_OF(plain_calls); i++)
        add(filter, SCMP_ACT_ALLOW, plain_calls[i], NULL);
    allow_values(filter, CALL(ioctl), 1, kfd_requests, COUNT_OF(kfd_requests));
    allow_values(filter, CALL(ioctl), 1, drm_requests, COUNT_OF(drm_requests));
    if (syscall_filter->socket >= 0)
        allow_values(filter, CALL(ioctl), 1, gem_requests, COUNT_OF(gem_requests));
    if (syscall_filter->user_queues)
        allow_masked(filter, CALL(ioctl), 1, UINT32_MAX, DRM_CALL_USER_QUEUE);
    allow_values(filter, CALL(fcntl), 1, fcntl_commands, COUNT_OF(fcntl_commands));
    allow_values(filter, CALL(madvise), 2, memory_advice, COUNT_OF(memory_advice));
    if (syscall_filter->socket >= 0)
        allow_messages(filter, syscall_filter->socket);
    if (syscall_filter->fd_filter > 0)
        allow_messages(filter, syscall_filter->fd_filter);
    allow_masked(filter, CALL(socketpair), 0, UINT32_MAX, AF_UNIX);
    allow_masked(filter, CALL(setsockopt), 2, UINT32_MAX, SO_SNDBUF);
    allow_masked(filter, CALL(mmap), 2, PROT_EXEC, 0);
    allow_masked(filter, CALL(mprotect), 2, PROT_EXEC, 0);
    /* The C library's fstat and abort. */
    /* The C library's fstat is this call, so a worker can still read the metadata of a path. */
    allow_masked(filter, CALL(newfstatat), 3, AT_EMPTY_PATH, AT_EMPTY_PATH);
    allow_masked(filter, CALL(tgkill), 0, UINT32_MAX, (uint64_t)getpid());
    /* Threads, but no processes. A filter cannot read clone3's flags, and ENOSYS makes the C library use clone. */
    allow_masked(filter, CALL(clone), 0, CLONE_THREAD | CLONE_NEWNS | CLONE_NEWNET, CLONE_THREAD);
    add(filter, SCMP_ACT_ERRNO(ENOSYS), CALL(clone3), NULL);
}

int syscall_filter_install(const struct syscall_filter *syscall_filter, struct error *error)
{
    static const enum scmp_filter_attr options[] = {SCMP_FLTATR_API_SYSRAWRC, SCMP_FLTATR_CTL_TSYNC,
                                                    SCMP_FLTATR_CTL_LOG};
    struct filter filter = {.rules = seccomp_init(SCMP_ACT_ERRNO(EPERM))};

    if (!filter.rules)
        return error_set(error, -ENOMEM, "cannot prepare the worker's system call filter");
    for (size_t i = 0; i < COUNT_OF(options) && filter.result == 0; i++)
        filter.result = seccomp_attr_set(filter.rules, options[i], 1);
    add_rules(&filter, syscall_filter);
    int r = filter.result < 0 ? filter.result : seccomp_load(filter.rules);
    seccomp_release(filter.rules);
    return r < 0 ? error_set(error, r, "cannot filter the worker's system calls: %m; it needs CONFIG_SECCOMP_FILTER")
                 : 0;
}
