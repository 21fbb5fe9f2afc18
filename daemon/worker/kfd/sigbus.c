#include "daemon/worker/kfd/sigbus.h"

#include "daemon/worker/kfd/kfd_abi.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

static const struct kfd *context;

static bool replace_if_hit(const volatile void *mapping, size_t size, const void *address)
{
    void *start = (void *)(uintptr_t)mapping; // NOLINT(performance-no-int-to-ptr)

    return mapping && (uintptr_t)address - (uintptr_t)mapping < size &&
           mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

static void on_sigbus(int number, siginfo_t *signal_info, void *registers)
{
    (void)registers;
    for (const struct kfd_gpu *gpu = context->gpus; gpu < context->gpus + context->gpu_count; gpu++)
        if (replace_if_hit(gpu->doorbells, KFD_DOORBELLS_SIZE, signal_info->si_addr) ||
            replace_if_hit(gpu->hdp_register, sizeof(*gpu->hdp_register), signal_info->si_addr))
            return;
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

int sigbus_handle(const struct kfd *kfd, struct error *error)
{
    context = kfd;
    if (sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO}, NULL) < 0)
        return error_set(error, -errno, "the worker cannot handle SIGBUS: %m");
    return 0;
}
