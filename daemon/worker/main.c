/* gpuvalet-worker: the process that opens /dev/kfd in gpuvaletd's place. It either serves the client of one brokered
 * lease, or runs one scrub command and exits; proto/worker_start.h says how it is told which. The daemon ends a serving
 * worker with a signal, and the kernel then frees its queues and memory. */
#include "daemon/worker/kfd/direct_probe.h"
#include "daemon/worker/kfd/gem.h"
#include "daemon/worker/kfd/hdp.h"
#include "daemon/worker/kfd/links.h"
#include "daemon/worker/kfd/sigbus.h"
#include "daemon/worker/sandbox/fd_filter.h"
#include "daemon/worker/sandbox/syscall_filter.h"
#include "daemon/worker/scrub/job.h"
#include "daemon/worker/server/requests.h"
#include "proto/worker_start.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sysexits.h>
#include <unistd.h>

static bool has_socket(void)
{
    int type = 0;
    socklen_t size = sizeof(type);

    return getsockopt(WORKER_SOCKET_FD, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET;
}

/* Also resets the signal mask and SIGTERM, which exec leaves as the daemon had them. */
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

static int open_gpus(struct kfd *kfd, const struct worker_start *start, struct error *error)
{
    int r = 0;

    for (uint32_t i = 0; r == 0 && i < start->gpu_count; i++)
        r = kfd_add_gpu(kfd, start->gpu_ids[i], error);
    if (r == 0)
        r = kfd_open(kfd, error);
    if (r == 0)
        r = kfd_acquire_gpus(kfd, error);
    if (r < 0)
        return r;
    links_read(kfd);
    /* A queue with a direct doorbell cannot be paused. */
    if (start->direct_doorbells && !start->timesliced)
        direct_probe(kfd);
    r = sigbus_handle(kfd, error);
    return r < 0 ? r : events_open(kfd, error);
}

static int run_scrub(const struct worker_start *start)
{
    static struct kfd kfd;
    struct scrub_counts found = {0};
    struct error error;
    int r = open_gpus(&kfd, start, &error);

    /* The VRAM probe needs calls that the filter forbids, and touches nothing of a tenant's. */
    if (r == 0 && start->command != SCRUB_PROBE_VRAM)
        r = syscall_filter_install(&(struct syscall_filter){.socket = -1}, &error);
    if (r == 0)
        r = scrub_job_run(&kfd.gpus[0], start->command, start->pattern, &found, &error);
    worker_reply_send(WORKER_REPLY_FD, r, &found, &error);
    return r < 0 ? EX_UNAVAILABLE : EX_OK;
}

/* Returns the socket to the descriptor filter. */
static int prepare_client(struct client *client, const struct worker_start *start, struct error *error)
{
    /* A client that reads no replies must not keep the worker from pausing or stopping its queues. */
    const struct timeval send_limit = {.tv_sec = 1};

    if (setsockopt(WORKER_SOCKET_FD, SOL_SOCKET, SO_SNDTIMEO, &send_limit, sizeof(send_limit)) < 0)
        return error_set(error, -errno, "cannot limit the wait for the client: %m");
    client->timeslice.enabled = client->timeslice.paused = start->timesliced;
    int fd_filter = fd_filter_start(WORKER_SOCKET_FD, error);
    int r = fd_filter < 0 ? fd_filter : open_gpus(&client->kfd, start, error);
    if (r == 0)
        r = kfd_require_export(&client->kfd, error);
    for (size_t i = 0; r == 0 && i < client->kfd.gpu_count; i++)
        r = kfd_require_sdma(&client->kfd.gpus[i], error);
    for (size_t i = 0; r == 0 && i < client->kfd.gpu_count; i++)
        r = kfd_read_clock(&client->kfd.gpus[i], error);
    for (size_t i = 0; r == 0 && i < client->kfd.gpu_count; i++)
        r = hdp_open(&client->kfd.gpus[i], error);
    for (size_t i = 0; r == 0 && i < client->kfd.gpu_count; i++) {
        client->kfd.gpus[i].gem_wiped = gem_vram_is_wiped(&client->kfd.gpus[i]);
        (void)kfd_available_vram(&client->kfd.gpus[i]);
    }
    if (r == 0)
        r = watchdog_open(&client->watchdog, error);
    client->kfd.shared = start->limits.shared;
    client->kfd.integrated = start->limits.integrated;
    if (r == 0)
        r = accounting_open(&client->accounting, &client->kfd, start, error);
    const struct syscall_filter filter = {
        .socket = WORKER_SOCKET_FD, .fd_filter = fd_filter, .user_queues = client->kfd.has_direct};
    if (r == 0)
        r = syscall_filter_install(&filter, error);
    return r < 0 ? r : fd_filter;
}

static int run_server(const struct worker_start *start)
{
    static struct client client;
    struct error error;
    int fd_filter = prepare_client(&client, start, &error);

    worker_reply_send(WORKER_REPLY_FD, fd_filter < 0 ? fd_filter : 0, NULL, &error);
    close(WORKER_REPLY_FD);
    if (fd_filter < 0)
        return EX_UNAVAILABLE;
    if (requests_serve(&client, WORKER_SOCKET_FD, fd_filter, &error) == 0)
        return EX_OK;
    (void)fprintf(stderr, "gpuvalet-worker: %s\n", error.text);
    return EX_PROTOCOL;
}

int main(int argc, char **argv)
{
    struct worker_start start = {0};
    struct error error;

    if (!has_socket()) {
        (void)fputs("gpuvalet-worker is started by gpuvaletd, for a brokered lease. To try a GPU, run kfd-smoke.\n",
                    stderr);
        return EX_USAGE;
    }
    if (argc != 2 || strcmp(argv[1], WORKER_PROTOCOL) != 0) {
        (void)dprintf(WORKER_REPLY_FD, WORKER_OTHER_VERSION);
        return WORKER_EXIT_OTHER_VERSION;
    }
    int r = protect(&error);
    if (r == 0)
        r = worker_start_receive(&start, &error);
    if (r < 0) {
        worker_reply_send(WORKER_REPLY_FD, r, NULL, &error);
        return EX_UNAVAILABLE;
    }
    return start.mode == WORKER_SCRUB ? run_scrub(&start) : run_server(&start);
}
