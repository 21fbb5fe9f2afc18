#include "client/cli/jobs/logs.h"

#include "client/cli/jobs/print.h"
#include "client/ipc/error.h"
#include "client/output/output.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    UNWATCHED_POLL_MS = 500 /* a user has only so many inotify instances */
};

/* The job's owner chose the path, so root opens it with no more rights than the owner has. */
static int open_log(const Wire__Job *job)
{
    uid_t self = geteuid();
    gid_t group = getegid();
    const struct passwd *owner = job->uid == self ? NULL : getpwuid(job->uid);
    struct stat file;

    if (job->uid != self &&
        (setgroups(0, NULL) < 0 || setegid(owner ? owner->pw_gid : job->uid) < 0 || seteuid(job->uid) < 0))
        return -errno;

    AUTO_CLOSE int log = open(job->log, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    int r = log < 0 || fstat(log, &file) < 0 ? -errno : S_ISREG(file.st_mode) ? 0 : -EINVAL;
    if (job->uid != self && (seteuid(self) < 0 || setegid(group) < 0))
        return -errno;
    return r < 0 ? r : fd_take(&log);
}

static int copy_rest(int log)
{
    char buffer[1 << 16];
    ssize_t size;

    while ((size = read(log, buffer, sizeof(buffer))) > 0)
        if (fwrite(buffer, 1, (size_t)size, stdout) != (size_t)size || fflush(stdout) != 0)
            return EX_IOERR;
    if (size < 0)
        say("cannot read the log: %s", strerror(errno));
    return size < 0 ? EX_IOERR : EX_OK;
}

static _Noreturn void await_end(uint64_t id, pid_t parent)
{
    struct job_list list = {0};

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EX_OSERR);

    int r = jobs_fetch(&id, 1, WIRE__JOBS_QUERY__UNTIL__FINISHED, &list);
    _exit(r < 0 ? report_failure(r) : EX_OK);
}

/* A child waits for the job's end, which shows here as the end of a pipe. */
static int follow(uint64_t id, int log)
{
    AUTO_CLOSE int changes = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    bool watched = changes >= 0 && inotify_add_watch(changes, format("/proc/self/fd/%d", log), IN_MODIFY) >= 0;
    pid_t parent = getpid();
    int ends[2];
    int status = EX_OK;

    (void)signal(SIGCHLD, SIG_DFL);
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0) {
        say("cannot follow the log: %s", strerror(errno));
        return EX_OSERR;
    }
    if (child == 0)
        await_end(id, parent);
    close(ends[1]);

    AUTO_CLOSE int ended = ends[0];
    struct pollfd sources[] = {{.fd = ended, .events = POLLIN}, {.fd = changes, .events = POLLIN}};
    while ((status = copy_rest(log)) == EX_OK && !sources[0].revents) {
        char events[4096];

        poll(sources, COUNT_OF(sources), watched ? -1 : UNWATCHED_POLL_MS);
        while (watched && read(changes, events, sizeof(events)) > 0)
            continue;
    }
    if (status != EX_OK)
        return status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : EX_OSERR;
}

static int show(const Wire__Job *job, bool follows)
{
    if (job->state == WIRE__JOB__STATE__WAITING) {
        say("job %" PRIu64 " has not started; `gpuvalet logs -f %" PRIu64 "` waits for it", job->id, job->id);
        return EX_OK;
    }

    AUTO_CLOSE int log = open_log(job);
    if (log == -ENOENT && !job->has_started_at) {
        say("there is no log: %s", job_describe_end(job));
        return EX_OK;
    }
    if (log < 0) {
        say("cannot open %s: %s", job->log, log == -EINVAL ? "it is not a regular file" : strerror(-log));
        return EX_NOINPUT;
    }
    return follows && !job_has_finished(job) ? follow(job->id, log) : copy_rest(log);
}

/* The caller's own job that started last, or else the first that waits. */
static int find_latest(uint64_t *id)
{
    AUTO_JOB_LIST struct job_list list = {0};
    const Wire__Job *latest = NULL;
    int r = jobs_fetch_all(&list);

    if (r < 0)
        return r;
    for (size_t i = 0; i < list.count; i++) {
        const Wire__Job *job = list.jobs[i];

        if (job->uid != geteuid())
            continue;
        if (job->has_started_at ? !latest || job->started_at >= latest->started_at : !latest && !job_has_finished(job))
            latest = job;
    }
    if (!latest)
        return client_fail(-ENOENT, "you have no job with a log; `gpuvalet run --detach -- COMMAND` queues one");
    *id = latest->id;
    if (latest->has_started_at)
        say("job %" PRIu64 ", your latest to start: %s", *id, latest->command);
    return 0;
}

static int run(int argc, char **argv)
{
    AUTO_JOB_LIST struct job_list list = {0};
    bool follows = false;
    size_t count;

    while (command_next_option(&logs_command, argc, argv) == 'f')
        follows = true;

    AUTO_FREE uint64_t *id = job_ids_read(argc, argv, &count);
    if (count > 1)
        usage_error("logs takes the id of one job, which `gpuvalet jobs` lists");

    int r = count ? 0 : find_latest(id);
    r = r < 0 ? r : jobs_fetch(id, 1, WIRE__JOBS_QUERY__UNTIL__NOW, &list);
    if (r == 0 && follows && list.jobs[0]->state == WIRE__JOB__STATE__WAITING) {
        if (list.jobs[0]->has_place)
            say("waiting for job %" PRIu64 " to start: place %u in line", *id, list.jobs[0]->place);
        r = jobs_fetch(id, 1, WIRE__JOBS_QUERY__UNTIL__STARTED, &list);
    }
    return r < 0 ? report_failure(r) : show(list.jobs[list.count - 1], follows);
}

static const struct command_option options[] = {{"follow", 'f', NULL, "go on printing until the job has ended"}, {0}};

const struct command logs_command = {
    .name = "logs",
    .summary = "print the output of a detached job",
    .operands = "[ID]",
    .description = "Print what a job has written to its standard output and error. Without an id, the job is your "
                   "latest to start. The log is a file of yours, under ~/.local/state/gpuvalet.",
    .options = options,
    .run = run,
};
