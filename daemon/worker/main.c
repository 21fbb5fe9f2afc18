/* gpuvalet-worker GPU_ID...: holds the KFD context of one brokered lease. gpuvaletd starts it, hears from it once, and
 * ends it with a signal. The kernel then takes down its queues and memory. With an option first, it runs one scrub or
 * canary: see proto/scrub_command.h. */
#include "daemon/worker/clean/job.h"
#include "daemon/worker/kfd/direct_probe.h"
#include "daemon/worker/kfd/links.h"
#include "daemon/worker/sandbox/fd_filter.h"
#include "daemon/worker/sandbox/syscall_filter.h"
#include "daemon/worker/server/requests.h"
#include "daemon/worker/server/timeslice.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sysexits.h>
#include <unistd.h>

enum {
    CLIENT_FD = 3,
    REPORT_FD = 4,
};

static bool has_client(void)
{
    int type = 0;
    socklen_t size = sizeof(type);

    return getsockopt(CLIENT_FD, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET;
}

/* Blocked and ignored signals are inherited. */
static int protect(struct error *error)
{
    sigset_t none;

    sigemptyset(&none);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        signal(SIGTERM, SIG_DFL) == SIG_ERR || signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
        sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return error_set(error, -errno, "the worker cannot protect itself: %m");
    return 0;
}

static int add_gpu(struct kfd *kfd, const char *text, struct error *error)
{
    char *end;
    unsigned long long id = strtoull(text, &end, 10);

    if (!isdigit((unsigned char)text[0]) || *end != '\0' || id > UINT32_MAX)
        return error_set(error, -EINVAL, "\"%s\" is not a KFD GPU id", text);
    return kfd_add_gpu(kfd, (uint32_t)id, error);
}

/* A client that reads no replies must not keep us from the daemon's orders, or from stopping a queue. */
static int guard_against_client(struct error *error)
{
    if (setsockopt(CLIENT_FD, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval)) < 0)
        return error_set(error, -errno, "cannot limit the wait for the client: %m");
    return fd_filter_start(CLIENT_FD, error);
}

/* `fd_filter` is NULL where there is no client. */
static int set_up(struct client *client, char **gpu_ids, int *fd_filter, struct error *error)
{
    /* Without it nobody would know of the doorbells that outlive us. */
    bool has_registry = fcntl(DOORBELL_REGISTRY_FD, F_GETFD) >= 0;
    int r = protect(error);

    timeslice_open(client);
    if (r == 0 && fd_filter && (*fd_filter = guard_against_client(error)) < 0)
        r = *fd_filter;
    for (; r == 0 && *gpu_ids; gpu_ids++)
        r = add_gpu(&client->kfd, *gpu_ids, error);
    if (r == 0)
        r = kfd_open(&client->kfd, error);
    if (r == 0)
        r = kfd_acquire_gpus(&client->kfd, error);
    links_read(&client->kfd);
    if (r == 0 && has_registry)
        direct_probe(&client->kfd);
    if (r == 0)
        r = events_open(&client->kfd, error);
    if (r == 0)
        r = watchdog_open(&client->watchdog, error);
    return r < 0 ? r : accounting_open(&client->accounting, &client->kfd, error);
}

static int confine(const struct client *client, int fd_filter, struct error *error)
{
    return syscall_filter_install(
        &(struct syscall_filter){.socket = CLIENT_FD, .fd_filter = fd_filter, .user_queues = client->kfd.has_direct},
        error);
}

static int scrub(struct client *client, enum scrub_command mode, char **gpu_ids)
{
    struct error error;
    int r = set_up(client, gpu_ids, NULL, &error);

    /* The probe needs calls that no other worker may make, and touches nothing of a tenant's. */
    if (r == 0 && mode != SCRUB_PROBE_VRAM)
        r = confine(client, 0, &error);
    if (r == 0)
        r = scrub_job_run(&client->kfd.gpus[0], mode, CLIENT_FD, &error);
    (void)dprintf(REPORT_FD, "%s", error.text);
    return scrub_job_exit_status(r);
}

int main(int argc, char **argv)
{
    static struct client client;
    int fd_filter = 0;
    struct error error;

    if (argc < 2 || !has_client()) {
        (void)fputs("gpuvalet-worker is started by gpuvaletd, for a brokered lease. To try a GPU, run kfd-smoke.\n",
                    stderr);
        return EX_USAGE;
    }
    if (argc == 3 && scrub_job_mode(argv[1]) != SCRUB_COMMANDS)
        return scrub(&client, scrub_job_mode(argv[1]), argv + 2);
    int r = set_up(&client, argv + 1, &fd_filter, &error);
    if (r == 0)
        r = confine(&client, fd_filter, &error);
    if (r == 0)
        r = kfd_require_export(&client.kfd, &error);
    for (size_t i = 0; r == 0 && i < client.kfd.gpu_count; i++)
        r = kfd_require_sdma(&client.kfd.gpus[i], &error);
    (void)dprintf(REPORT_FD, "%s", r == 0 ? "ready" : error.text);
    close(REPORT_FD);
    if (r < 0)
        return EX_UNAVAILABLE;
    if (requests_serve(&client, CLIENT_FD, fd_filter, &error) == 0)
        return EX_OK;
    (void)fprintf(stderr, "gpuvalet-worker: %s\n", error.text);
    return EX_PROTOCOL;
}
