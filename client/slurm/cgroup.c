#include "client/slurm/cgroup.h"

#include "client/ipc/error.h"
#include "client/output/output.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SLICE "/sys/fs/cgroup/system.slice"
/* An empty child. Slurm passes over a job's cgroup that has one, as it does for a job with other steps. */
#define KEEPER "gpuvalet"

/* The scope bears the node's name where Slurm was built for several slurmds to a host, as Debian's is. */
static const char *job_path(const char *node, uint32_t job)
{
    const char *named = format(SLICE "/%s_slurmstepd.scope", node);

    return format("%s/job_%u", access(named, F_OK) == 0 ? named : SLICE "/slurmstepd.scope", job);
}

static bool make_directory(const char *path)
{
    return mkdir(path, 0755) == 0 || errno == EEXIST;
}

int slurm_cgroup_keep(const char *node, uint32_t job, uint64_t *id)
{
    const char *path = job_path(node, job);
    const char *keeper = format("%s/" KEEPER, path);
    struct stat inode;

    if (make_directory(path) && make_directory(keeper) && stat(path, &inode) == 0) {
        *id = inode.st_ino;
        return 0;
    }
    if (errno == ENOENT)
        return client_fail(-ENOTSUP, "Slurm has no slurmstepd.scope in " SLICE ", so jobs have no cgroup to lease to; "
                                     "it needs cgroup version 2 and ProctrackType=proctrack/cgroup");
    return client_fail(-errno, "cannot make the job's cgroup %s: %m; the prolog must run as root", path);
}

void slurm_cgroup_let_go(const char *node, uint32_t job)
{
    const char *path = job_path(node, job);

    if (rmdir(format("%s/" KEEPER, path)) == 0)
        (void)rmdir(path);
}

bool slurm_cgroup_has_processes(const char *node, uint32_t job)
{
    FILE *events = fopen(format("%s/cgroup.events", job_path(node, job)), "re");
    bool empty = false;

    if (!events)
        return errno != ENOENT;
    for (char line[64]; fgets(line, sizeof(line), events);)
        empty |= strcmp(line, "populated 0\n") == 0;
    (void)fclose(events);
    return !empty;
}
