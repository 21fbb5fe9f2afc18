#include "client/cli/doctor/node_access.h"
#include "client/cli/lease/acquire.h"
#include "client/cli/lease/engine.h"
#include "client/cli/lease/masks.h"
#include "client/cli/lease/preload.h"
#include "client/cli/lease/watcher.h"
#include "client/output/describe.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

enum {
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127
};

static int check_program(const char *path)
{
    struct stat file;

    if (stat(path, &file) < 0)
        return -errno;
    if (S_ISDIR(file.st_mode))
        return -EISDIR;
    return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) < 0 ? -errno : 0;
}

/* As a shell does, but before the wait, so that a typing mistake does not cost an hour in line. */
static int find_program(const char *name, const char **path)
{
    const char *directory = getenv("PATH");
    int r = -ENOENT;

    *path = name;
    if (strchr(name, '/'))
        return check_program(name);
    for (directory = directory ? directory : DEFAULT_PATH;; directory++) {
        int length = (int)strcspn(directory, ":");

        *path = format("%.*s/%s", length > 0 ? length : 1, length > 0 ? directory : ".", name);
        int verdict = check_program(*path);
        if (verdict == 0)
            return 0;
        if (verdict == -EACCES && access(*path, F_OK) == 0)
            r = verdict;
        directory += length;
        if (!*directory)
            return r;
    }
}

static int cannot_run(const char *name, int error)
{
    bool absent = error == -ENOENT || error == -ENOTDIR;

    say("cannot run '%s': %s", name, absent && !strchr(name, '/') ? "command not found" : strerror(-error));
    return absent ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static void set_variable(const char *name, const char *value)
{
    must(setenv(name, value, 1) < 0 ? NULL : environ);
}

static void prepare_environment(const Wire__Lease *grant)
{
    for (size_t i = 0; i < VISIBILITY_MASK_COUNT; i++)
        unsetenv(visibility_masks[i]);
    if (grant->visible_devices)
        set_variable(ROCR_MASK, grant->visible_devices);
    set_variable("GPUVALET_LEASE", format("%" PRIu64, grant->id));
    set_variable("GPUVALET_GPUS", lease_gpu_ids(grant));
}

static void prepare_memory(const Wire__Acquire *acquire, const struct local_options *local, const char *aligner)
{
    if (acquire->shared_memory)
        set_variable("HSA_XNACK", "1");
    /* Also when it is 0, which turns off a library that the caller has preloaded already. */
    if (local->align)
        set_variable("GPUVALET_ALIGN_THRESHOLD", format("%" PRIu64, local->align_threshold));
    if (aligner)
        set_variable("LD_PRELOAD", preload_with(aligner));
}

/* This process is the job, so the release sends it SIGTERM, and is answered only once it has exited. */
static void give_up(struct gpuvalet_lease *lease, const char *reason)
{
    struct pollfd news = {.fd = gpuvalet_lease_fd(lease), .events = POLLIN};
    Wire__Release release = WIRE__RELEASE__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;

    release.has_lease = true;
    release.lease = lease->key.id;
    release.reason = (char *)reason;
    request.body_case = WIRE__REQUEST__BODY_RELEASE;
    request.release = &release;
    (void)signal(SIGTERM, SIG_IGN);
    if (connection_send(&lease->connection, &request) < 0)
        return;
    while (gpuvalet_lease_dispatch(lease) == GPUVALET_ACTIVE && lease->link == LINK_IDLE &&
           poll(&news, 1, ANSWER_TIMEOUT_MS) > 0)
        continue;
}

/* A job that cannot get at its GPU would hold it all the same, and most frameworks then run on the CPU in silence. */
static int check_reach(struct gpuvalet_lease *lease)
{
    const Wire__Lease *grant = lease->grant;

    for (size_t i = 0; i < grant->n_gpus; i++) {
        if (!grant->gpus[i]->real)
            return EX_OK;

        struct obstacle obstacle = node_obstacle(format("/dev/dri/renderD%u", grant->gpus[i]->render_minor), true);
        if (!obstacle.cause)
            continue;
        /* The gate closes when a lease ends. */
        if (gpuvalet_lease_wait(lease, 0) < 0)
            return report_failure(-ECANCELED);
        say("the job could not use GPU %s: %s; %s", grant->gpus[i]->id, obstacle.cause, obstacle.remedy);
        give_up(lease, format("its job could not use it: %s", obstacle.cause));
        return EX_UNAVAILABLE;
    }

    /* Graphics needs no KFD. */
    struct obstacle obstacle = node_obstacle("/dev/kfd", true);
    if (obstacle.cause && access("/sys/class/kfd/kfd", F_OK) == 0)
        say("ROCm will find no GPU: %s; %s", obstacle.cause, obstacle.remedy);
    return EX_OK;
}

static int run(int argc, char **argv)
{
    struct local_options local = {0};
    Wire__Acquire *acquire = acquire_read_options(&run_command, argc, argv, &local);
    char **command = argv + optind;
    struct engine_command container;
    struct gpuvalet_lease *lease;
    const char *path;

    if (!command[0])
        usage_error("run needs a command, as in `gpuvalet run -- python train.py`");
    if (engine_command_read(command, &container))
        return engine_advise(&container, acquire);
    int r = find_program(command[0], &path);
    if (r < 0)
        return cannot_run(command[0], r);
    const char *aligner = local.align_threshold ? preload_find_aligner() : NULL;
    if (local.align_threshold && !aligner)
        return EX_UNAVAILABLE;

    int channel = watcher_start();
    acquire->kind = WIRE__LEASE_KIND__KIND_JOB;
    r = acquire_lease(acquire, &lease);
    if (r < 0)
        return report_failure(r);
    int status = check_reach(lease);
    if (status != EX_OK) {
        lease_abandon(lease);
        return status;
    }
    r = channel < 0 ? channel : watcher_hand_over(channel, lease);
    if (r < 0)
        say("cannot watch the lease (%s), so you will not be told why it ends; going on", strerror(-r));

    prepare_environment(lease->grant);
    prepare_memory(acquire, &local, aligner);
    execvp(path, command);
    int error = errno;
    lease_abandon(lease);
    if (error != ENOENT)
        return cannot_run(command[0], -error);
    say("cannot run '%s': it or its interpreter is missing; check its first line", path);
    return EXIT_NOT_FOUND;
}

static const struct command_option options[] = {
    ACQUIRE_OPTIONS("no limit"),
    {"shared-memory", OPTION_SHARED_MEMORY, NULL, "take GPUs whose kernels can use malloc memory, and turn that on"},
    {"align-2m", OPTION_ALIGN, "[=SIZE]",
     "put allocations of that size or more in huge pages (default: 2M; 0 for off)"},
    {0},
};

const struct command run_command = {
    .name = "run",
    .summary = "run a command with a GPU of its own",
    .operands = "[--] COMMAND [ARGUMENT...]",
    .description = "Wait for a GPU, then run the command with it. The lease ends when the command exits, and so does "
                   "whatever the command has started. Inside a reservation it uses the reserved GPUs. The exit status "
                   "is the command's own.",
    .options = options,
    .options_first = true,
    .run = run,
};
