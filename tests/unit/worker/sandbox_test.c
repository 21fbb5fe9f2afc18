/* The worker's filter, in a child process of the test. */
#include "daemon/worker/sandbox/syscall_filter.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/drm_abi.h"
#include "daemon/worker/kfd/kfd_abi.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cmocka.h>

enum {
    NO_FD = 1000,
    SOCKET = 1001
};

/* Each has arguments that make it fail harmlessly, and with another error than EPERM, where it is let through. */
struct call {
    long number;
    long arguments[5];
};

static int error_of(const struct call *call, const struct syscall_filter *syscall_filter)
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        struct error error;
        const long *given = call->arguments;
        if (syscall_filter && syscall_filter_install(syscall_filter, &error) < 0)
            syscall(SYS_exit_group, 255);
        long r = syscall(call->number, given[0], given[1], given[2], given[3], given[4], 0L);
        syscall(SYS_exit_group, r < 0 ? errno : 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void test_it_refuses_what_would_reach_outside(void **state)
{
    const struct call calls[] = {
        {SYS_openat, {NO_FD}},
        {SYS_execve, {0}},
        {SYS_execveat, {NO_FD}},
        {SYS_socket, {AF_UNIX, -1}},
        {SYS_socketpair, {AF_INET, -1}},
        {SYS_setsockopt, {NO_FD, SOL_SOCKET, SO_ATTACH_FILTER}},
        {SYS_connect, {NO_FD}},
        {SYS_sendmsg, {NO_FD}},
        {SYS_ptrace, {-1, 0}},
        {SYS_kill, {getpid(), 0}},
        {SYS_tgkill, {getpid(), getpid(), 0}},
        {SYS_clone, {0x800 /* CLONE_SIGHAND without CLONE_VM */}},
        {SYS_prctl, {PR_SET_DUMPABLE, 1}},
        {SYS_mmap, {0, 0, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS}},
        {SYS_mprotect, {1, 1, PROT_READ | PROT_EXEC}},
        {SYS_fcntl, {NO_FD, F_SETOWN}},
        {SYS_ioctl, {NO_FD, TIOCSTI}},
        {SYS_ioctl, {NO_FD, AMDKFD_IOC_SET_XNACK_MODE}},
        {SYS_ioctl, {NO_FD, AMDKFD_IOC_SVM}},
        {SYS_ioctl, {NO_FD, DRM_IOCTL_AMDGPU_CS}},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (error_of(&calls[i], NULL) == EPERM)
            fail_msg("call %zu is refused without the filter too", i);
        if (error_of(&calls[i], &(struct syscall_filter){.socket = SOCKET, .user_queues = true}) != EPERM)
            fail_msg("call %zu is let through", i);
    }
}

static void test_it_allows_only_what_this_worker_needs(void **state)
{
    const struct call queue = {SYS_ioctl, {NO_FD, AMDKFD_IOC_CREATE_QUEUE}};
    const struct call user_queue = {SYS_ioctl, {NO_FD, DRM_CALL_USER_QUEUE}};
    const struct call receive = {SYS_recvmsg, {SOCKET}};
    const struct syscall_filter least = {.socket = -1};
    const struct syscall_filter most = {.socket = SOCKET, .user_queues = true};

    (void)state;
    assert_int_equal(error_of(&queue, &least), EBADF);
    assert_int_equal(error_of(&user_queue, &least), EPERM);
    assert_int_equal(error_of(&user_queue, &most), EBADF);
    assert_int_equal(error_of(&receive, &least), EPERM);
    assert_int_equal(error_of(&receive, &most), EBADF);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_refuses_what_would_reach_outside),
        cmocka_unit_test(test_it_allows_only_what_this_worker_needs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
