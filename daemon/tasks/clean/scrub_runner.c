/* A worker for one scrub, or for one step of a canary. */
#include "common/base/clock.h"
#include "daemon/tasks/clean/canary.h"

#include "common/base/scope.h"
#include "daemon/host/holders/clients.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/spawn.h"
#include "daemon/tasks/common/worker_launch.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    LONGEST_PAUSE_MS = 64,
    CLOSE_WAIT_MS = 2000,
};

struct pass {
    char name[32];
    int cgroup;
    uint32_t rights[3];
};

/* One that a killed helper left may have rights to a minor that is now another GPU's, so each is new. */
static int pass_open(const struct station *station, const struct holder_search *search, struct pass *pass,
                     struct error *error)
{
    const struct server *server = station->server;
    int r = 0;

    *pass = (struct pass){.cgroup = -1, .rights = {GATE_RULE_CONFINED, search->partition->render_minor, GATE_RULE_KFD}};
    if (!server_has_gate(server))
        return 0;
    TEXT_FORMAT(pass->name, "sweep-%u", device_slot(&server->policy, station->device));
    if (unlinkat(server->helpers_cgroup, pass->name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return error_set(error, -errno,
                         "cannot remove the cgroup of an earlier worker: %m; it may be stuck, see `dmesg`");
    pass->cgroup = cgroup_make(server->helpers_cgroup, pass->name);
    if (pass->cgroup < 0)
        return error_set(error, pass->cgroup, "cannot make a cgroup for the worker: %m");
    for (size_t i = 0; r == 0 && i < COUNT_OF(pass->rights); i++)
        r = gate_allow(&server->gate, gate_cgroup(cgroup_id(pass->cgroup)), pass->rights[i]);
    return r < 0 ? error_set(error, r, "cannot open the gate for the worker: %m") : 0;
}

static void pass_close(const struct server *server, struct pass *pass)
{
    if (pass->cgroup < 0)
        return;
    for (size_t i = 0; i < COUNT_OF(pass->rights); i++)
        gate_revoke(&server->gate, gate_cgroup(cgroup_id(pass->cgroup)), pass->rights[i]);
    scope_close(&pass->cgroup);
    unlinkat(server->helpers_cgroup, pass->name, AT_REMOVEDIR);
}

/* Returns its pid. */
static pid_t start(const struct launch *launch, int cgroup, uint32_t pattern, int *report)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int socket = ends[1];
    if (send(ours, &pattern, sizeof(pattern), MSG_NOSIGNAL) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    *report = ends[0];
    AUTO_CLOSE int writer = ends[1];
    const int keep[] = {socket, writer};
    pid_t pid = spawn(cgroup, keep, COUNT_OF(keep));
    if (pid == 0)
        launch_become_worker(launch, socket, writer);
    return pid;
}

/* KFD lets go from a work queue, and says so to nobody. The helper's own deadline bounds this. */
static int await_release(const struct holder_search *search, pid_t pid, struct error *error)
{
    for (int pause_ms = 1;; pause_ms += pause_ms < LONGEST_PAUSE_MS ? pause_ms : 0) {
        struct client_list processes = {0};
        int r = kfd_clients_read(search->root, search->partition, &processes);
        bool lingers = false;
        for (size_t i = 0; i < processes.count; i++)
            lingers |= processes.clients[i].pid == pid;
        client_list_free(&processes);
        if (r < 0)
            return error_set(error, r, "cannot tell whether the worker's KFD context has gone: %m");
        if (!lingers)
            return 0;
        poll(NULL, 0, pause_ms);
    }
}

static size_t count_open_files(const struct holder_search *search)
{
    struct client_list files = {0};
    size_t count = drm_clients_read(search->root, search->gpu, search->partition, &files) == 0 ? files.count : 0;

    client_list_free(&files);
    return count;
}

/* kfd_process_wq_release closes the render node last, and until then it looks like a hidden holder. Someone else may
 * have opened one meanwhile, so this gives up. */
static void await_close(const struct holder_search *search, size_t files_before)
{
    uint64_t start_ms = monotonic_ms();

    for (int pause_ms = 1; count_open_files(search) > files_before && monotonic_ms() - start_ms < CLOSE_WAIT_MS;
         pause_ms += pause_ms < LONGEST_PAUSE_MS ? pause_ms : 0)
        poll(NULL, 0, pause_ms);
}

static bool parse_words(const char *report, struct scrub_counts *found)
{
    uint64_t *const counts[] = {&found->lds, &found->vectors, &found->scalars};

    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        char *end;
        *counts[i] = strtoull(report, &end, 10);
        if (end == report)
            return false;
        report = end;
    }
    found->thorough = strtol(report, NULL, 10) == 1;
    return true;
}

static int interpret(int status, const char *report, struct scrub_counts *found, struct error *error)
{
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        return -EINTR;
    if (!WIFEXITED(status))
        return error_set(error, -ECHILD, "the worker died of signal %d", WTERMSIG(status));
    switch (WEXITSTATUS(status)) {
    case 0:
        return parse_words(report, found) ? 0 : error_set(error, -EPROTO, "the worker reported nothing");
    case SCRUB_EXIT_UNSUPPORTED:
        return error_set(error, -EOPNOTSUPP, "%s", report);
    case SCRUB_EXIT_INCOMPLETE:
        return error_set(error, -EAGAIN, "%s", report);
    case SCRUB_EXIT_NO_MEMORY:
        return error_set(error, -ENOMEM, "%s", report);
    default:
        return error_set(error, -EIO, "%s", report[0] ? report : "the worker failed and did not say why");
    }
}

/* -EINTR when the worker could not start or was killed. */
static int run(const struct launch *launch, int cgroup, const struct holder_search *search, uint32_t pattern,
               struct scrub_counts *found, struct error *error)
{
    AUTO_CLOSE int reader = -1;
    char report[REASON_SIZE] = "";
    int status;
    size_t files_before = count_open_files(search);
    pid_t pid = start(launch, cgroup, pattern, &reader);

    if (pid < 0)
        return -EINTR;
    if (waitpid(pid, &status, 0) < 0 || read(reader, report, sizeof(report) - 1) < 0)
        return error_set(error, -errno, "cannot hear from the worker: %m");
    int r = await_release(search, pid, error);
    await_close(search, files_before);
    return r < 0 ? r : interpret(status, report, found, error);
}

int sweeper_run(const struct station *station, const struct holder_search *search, enum scrub_command mode,
                uint32_t pattern, struct scrub_counts *found, struct error *error)
{
    struct launch launch;
    struct pass pass;

    if (search->root[0])
        return error_set(error, -ENODEV, "shaders need real devices, and the daemon runs with --root");
    launch_init(&launch, station->record, scrub_option(mode));
    launch_add_gpu(&launch, station->server, search->partition);
    launch.parent = getpid();
    int r = pass_open(station, search, &pass, error);
    if (r == 0)
        r = run(&launch, pass.cgroup, search, pattern, found, error);
    pass_close(station->server, &pass);
    if (r == -EINTR)
        process_give_up();
    return r;
}
