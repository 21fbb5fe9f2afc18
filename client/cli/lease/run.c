#include "client/cli/lease/run.h"

#include "client/cli/doctor/node_access.h"
#include "client/cli/lease/acquire.h"
#include "client/cli/lease/container_command.h"
#include "client/cli/lease/detach.h"
#include "client/cli/lease/masks.h"
#include "client/cli/lease/preload.h"
#include "client/cli/lease/watcher.h"
#include "client/output/output.h"
#include "common/base/command_line.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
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

/* Searches PATH as a shell does, but before the wait, so that a typing mistake does not cost an hour on the waitlist.
 */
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
    const char *advice = "";

    if (absent && strchr(name, ' '))
        advice = "; if that is a command line, leave out the quotes or put `sh -c` before them";
    else if (absent && !strchr(name, '/') && check_program(name) == 0)
        advice = format("; for the one in this directory, type ./%s", name);
    say("cannot run '%s': %s%s", name, absent && !strchr(name, '/') ? "command not found" : strerror(-error), advice);
    return absent ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static void set_variable(const char *name, const char *value)
{
    must(setenv(name, value, 1) < 0 ? NULL : environ);
}

static void prepare_environment(struct gpuvalet_lease *lease)
{
    const char *ids = "";

    for (size_t i = 0; i < VISIBILITY_MASK_COUNT; i++)
        unsetenv(visibility_masks[i]);
    if (gpuvalet_lease_visible_devices(lease))
        set_variable(ROCR_MASK, gpuvalet_lease_visible_devices(lease));
    for (size_t i = 0; i < gpuvalet_lease_gpu_count(lease); i++)
        ids = format("%s%s%s", ids, i > 0 ? "," : "", gpuvalet_lease_gpu_id(lease, i));
    set_variable("GPUVALET_LEASE", format("%" PRIu64, gpuvalet_lease_id(lease)));
    set_variable("GPUVALET_GPUS", ids);
}

static void prepare_memory(const struct lease_options *options, const char *aligner)
{
    if (options->shared_memory)
        set_variable("HSA_XNACK", "1");
    /* Also when it is 0, which turns off a library that the caller has preloaded already. */
    if (options->align)
        set_variable("GPUVALET_ALIGN_THRESHOLD", format("%" PRIu64, options->align_threshold));
    if (aligner)
        set_variable("LD_PRELOAD", preload_with(aligner));
}

/* A job that cannot open its GPU would hold it all the same, and most frameworks then run on the CPU in silence. */
static int check_access(struct gpuvalet_lease *lease)
{
    for (size_t i = 0; i < gpuvalet_lease_gpu_count(lease); i++) {
        if (!gpuvalet_lease_gpu_has_node(lease, i))
            return EX_OK;

        const char *node = format("/dev/dri/renderD%d", gpuvalet_lease_gpu_render_minor(lease, i));
        struct obstacle obstacle = node_obstacle(node, true);
        if (!obstacle.cause)
            continue;
        /* The gate closes when a lease ends. */
        if (library_result(gpuvalet_lease_wait(lease, 0)) < 0)
            return report_failure(-ECANCELED);
        say("the job could not use GPU %s: %s; %s", gpuvalet_lease_gpu_id(lease, i), obstacle.cause, obstacle.remedy);
        /* This process is the job, so the end of the lease sends it SIGTERM. */
        (void)signal(SIGTERM, SIG_IGN);
        (void)gpuvalet_lease_abort(lease, format("its job could not use it: %s", obstacle.cause));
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
    const struct lease_options *wanted = lease_options_read(&run_command, argc, argv);
    char **command = argv + optind;
    struct engine_command container;
    struct gpuvalet_lease *lease;
    const char *path;

    if (!command[0])
        usage_error("run needs a command, as in `gpuvalet run -- python train.py`");
    if (engine_command_read(command, &container))
        return engine_advise(&container, wanted);
    int r = find_program(command[0], &path);
    if (r < 0)
        return cannot_run(command[0], r);
    const char *aligner = wanted->align_threshold ? preload_find_aligner() : NULL;
    if (wanted->align_threshold && !aligner)
        return EX_UNAVAILABLE;
    if (wanted->detach)
        return run_detached(wanted, command);

    r = library_result(gpuvalet_request_set_command(wanted->request, command_line_of(command).text));
    if (r < 0)
        return report_failure(r);

    int channel = watcher_start();
    r = acquire_lease(GPUVALET_JOB, wanted, &lease);
    if (r < 0)
        return report_failure(r);
    int status = check_access(lease);
    if (status != EX_OK) {
        gpuvalet_lease_detach(lease);
        return status;
    }
    r = channel < 0 ? channel : gpuvalet_lease_send(lease, channel);
    if (r < 0)
        say("cannot watch the lease (%s), so you will not be told why it ends; going on", strerror(-r));

    prepare_environment(lease);
    prepare_memory(wanted, aligner);
    execvp(path, command);
    int error = errno;
    gpuvalet_lease_detach(lease);
    if (error != ENOENT)
        return cannot_run(command[0], -error);
    say("cannot run '%s': it or its interpreter is missing; check its first line", path);
    return EXIT_NOT_FOUND;
}

static const struct command_option options[] = {
    ACQUIRE_OPTIONS("no limit"),
    {"detach", OPTION_DETACH, NULL, "queue it as a job that outlives your login, print its id, and return"},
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
