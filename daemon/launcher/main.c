/* gpuvalet-job, the launcher, which systemd runs for a detached job. It takes on the submitter's limits and identity,
 * and becomes `gpuvalet run`, to which the daemon gives the job's lease.
 *
 * It starts as root because systemd's User= would add groups that the submitter did not have. As root it reads only
 * what the daemon took from the kernel: whatever the user chose is parsed and opened as the user. */
#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/base/scope.h"
#include "common/base/text.h"
#include "daemon/store/job_files.h"
#include "proto/gpuvalet.pb-c.h"

#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <pwd.h>
#include <sched.h>
#include <shadow.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sysexits.h>
#include <time.h>

#define PROGRAM GPUVALET_BINDIR "/gpuvalet"

enum {
    IOPRIO_WHO_PROCESS = 1,
    SECONDS_PER_DAY = 86400
};

static _Noreturn void fail(int status, const char *what, const char *name, int error)
{
    (void)fprintf(stderr, "gpuvalet: cannot %s%s: %s\n", what, name, strerror(error));
    _exit(status);
}

static const Stored__Launch *take_job(const char *directory, uint64_t id)
{
    AUTO_CLOSE int folder = job_folder_open(directory);
    void *launch = NULL;
    int r = folder < 0 ? folder : job_file_mark_started(folder, id);

    r = r < 0 ? r : job_file_read(folder, id, JOB_STARTED, &stored__launch__descriptor, &launch);
    if (r < 0 || !launch)
        fail(LAUNCH_NO_FILE, "take the job from ", directory, -r);
    return launch;
}

/* A job may have waited for weeks. */
static void check_account(const Stored__Launch *launch)
{
    static gid_t groups[NGROUPS_MAX];
    int count = NGROUPS_MAX;
    const struct spwd *shadow = getspnam(launch->user);
    const struct passwd *account = getpwnam(launch->user);

    if (!account || account->pw_uid != launch->uid ||
        (shadow && shadow->sp_expire > 0 && time(NULL) / SECONDS_PER_DAY >= shadow->sp_expire) ||
        getgrouplist(launch->user, account->pw_gid, groups, &count) < 0)
        _exit(LAUNCH_NO_ACCOUNT);
    for (size_t i = 0; i < launch->n_listed_groups; i++) {
        int k = 0;

        while (k < count && groups[k] != launch->listed_groups[i])
            k++;
        if (k == count)
            _exit(LAUNCH_LOST_GROUP);
    }
}

static void require(bool done, const char *what)
{
    if (!done)
        fail(LAUNCH_NO_LIMITS, "give the job its submitter's ", what, errno);
}

static bool write_own(const char *file, int64_t number)
{
    char text[24];

    TEXT_FORMAT(text, "%lld", (long long)number);
    errno = -file_write(text, "/proc/self/%s", file);
    return errno == 0;
}

static void become_submitter(const Stored__Launch *launch)
{
    const struct sched_param priority = {.sched_priority = launch->priority};

    require(!launch->has_login_uid || write_own("loginuid", launch->login_uid) || errno == ENOENT, "login uid");
    require(write_own("oom_score_adj", launch->oom_score_adjust), "OOM score");
    require(sched_setscheduler(0, launch->scheduler, &priority) == 0, "scheduling policy");
    require(setpriority(PRIO_PROCESS, 0, launch->nice) == 0, "nice value");
    /* Some kernels report a default that they refuse to set. */
    require(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, launch->io_priority) == 0 || errno == EINVAL,
            "I/O priority");
    require(syscall(SYS_sched_setaffinity, 0, launch->cpus.len, launch->cpus.data) == 0, "CPUs");
    for (size_t i = 0; i < launch->n_limits / 2 && i < RLIM_NLIMITS; i++)
        require(setrlimit((unsigned)i, &(struct rlimit){launch->limits[2 * i], launch->limits[2 * i + 1]}) == 0,
                "resource limits");
    require(setgroups(launch->n_groups, launch->groups) == 0 && setresgid(launch->gid, launch->gid, launch->gid) == 0 &&
                setresuid(launch->uid, launch->uid, launch->uid) == 0,
            "identity");
}

/* Until this is done, standard error is the journal, where no path of the user's belongs. */
static void open_log(const char *path)
{
    char copy[PATH_MAX];

    TEXT_FORMAT(copy, "%s", path);
    umask(077);
    directory_make_private(dirname(copy));
    unlink(path);

    AUTO_CLOSE int log = open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0 || dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
        fail(LAUNCH_NO_LOG, "create the job's log", "", errno);
}

static char **terminated(char **words, size_t count)
{
    char **list = (char **)calloc(count + 1, sizeof(*list));

    if (!list)
        fail(EX_OSERR, "start the job", "", ENOMEM);
    for (size_t i = 0; i < count; i++)
        list[i] = words[i];
    return list;
}

int main(int argc, char **argv)
{
    if (argc != 3 || geteuid() != 0) {
        (void)fputs("gpuvalet-job is run by gpuvaletd: use `gpuvalet run --detach`\n", stderr);
        return EX_USAGE;
    }

    const Stored__Launch *launch = take_job(argv[1], strtoull(argv[2], NULL, 10));
    check_account(launch);
    become_submitter(launch);
    open_log(launch->log);
    umask(launch->umask);

    const Wire__JobCommand *command = wire__job_command__unpack(NULL, launch->command.len, launch->command.data);
    if (!command)
        fail(EX_DATAERR, "read the job's command", "", EBADMSG);
    if (chdir(command->directory) < 0)
        fail(LAUNCH_NO_DIRECTORY, "change to ", command->directory, errno);
    execve(PROGRAM, terminated(command->arguments, command->n_arguments),
           terminated(command->environment, command->n_environment));
    fail(EX_OSERR, "run ", PROGRAM, errno);
}
