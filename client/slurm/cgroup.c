#include "client/slurm/cgroup.h"

#include "client/ipc/error.h"
#include "client/output/output.h"
#include "client/slurm/conf.h"
#include "client/slurm/naming.h"
#include "common/base/file.h"

#include <errno.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROOT "/sys/fs/cgroup"
#define SCOPE "slurmstepd.scope"
/* An empty child. Slurm passes over a job's cgroup that has one, as it does for a job with other steps. */
#define KEEPER "gpuvalet"

static void add_matches(const char *pattern, struct strings *paths)
{
    glob_t found;

    if (glob(pattern, 0, NULL, &found) == GLOB_NOSPACE)
        must(NULL);
    for (size_t i = 0; i < found.gl_pathc; i++)
        strings_add(paths, format("%s", found.gl_pathv[i]));
    globfree(&found);
}

/* Adds the paths that match `below` in Slurm's scope. CgroupSlice= can put the scope in any slice at the top, where
 * only root makes cgroups. It bears the node's name where Slurm was built for several slurmds to a host, as Debian's
 * is.
 */
static void find_in_scope(const char *node, const char *below, struct strings *paths)
{
    add_matches(format(ROOT "/*.slice/%s_" SCOPE "%s", node, below), paths);
    add_matches(format(ROOT "/*.slice/" SCOPE "%s", below), paths);
}

static int find_scope(const char *node, const char **scope)
{
    struct strings found = {0};
    int r = 0;

    find_in_scope(node, "", &found);
    if (found.count == 1)
        *scope = found.items[0];
    else if (found.count == 0)
        r = client_fail(-ENOTSUP, "Slurm has no " SCOPE " in any slice of " ROOT ", so jobs have no cgroup to lease "
                                  "to; it needs cgroup version 2 and ProctrackType=proctrack/cgroup");
    else
        r = client_fail(-ENOTSUP, "Slurm has two scopes, %s and %s; remove the one that slurmd no longer uses",
                        found.items[0], found.items[1]);
    strings_free(&found);
    return r;
}

static const char *name_of(const char *path)
{
    return strrchr(path, '/') + 1;
}

static const char *name_by_id(uint32_t job)
{
    return format("job_%u", job);
}

/* A SLUID does not show whose cgroup it is, so there the keeper's name does: a lease has only the job's id. */
static const char *keeper_in(const char *path, uint32_t job)
{
    return strcmp(name_of(path), name_by_id(job)) == 0 ? format("%s/" KEEPER, path)
                                                       : format("%s/" KEEPER "_%u", path, job);
}

/* A job that was requeued with no epilog has several SLUIDs. */
static struct strings find_cgroups(const char *node, uint32_t job)
{
    struct strings paths = {0};

    find_in_scope(node, format("/s*/" KEEPER "_%u", job), &paths);
    for (size_t i = 0; i < paths.count; i++)
        paths.items[i] = format("%.*s", (int)(name_of(paths.items[i]) - paths.items[i] - 1), paths.items[i]);
    find_in_scope(node, format("/%s", name_by_id(job)), &paths);
    return paths;
}

static bool make_directory(const char *path)
{
    return mkdir(path, 0755) == 0 || errno == EEXIST;
}

static int make_cgroup(const char *path, uint32_t job, bool blocked)
{
    if (!make_directory(path) || !make_directory(keeper_in(path, job)))
        return -errno;
    return file_write(blocked ? "0" : "max", "%s/cgroup.max.descendants", path);
}

static bool is_populated(const char *path)
{
    char events[128];
    ssize_t r = file_read(events, sizeof(events), "%s/cgroup.events", path);

    return r < 0 ? r != -ENOENT : !strstr(events, "populated 0");
}

/* Under PrologFlags=RunInJob, and for a prolog that is repeated, Slurm has shown its choice already. */
static int uses_sluid(const struct slurm_job *job, const char *by_id, const char *by_sluid)
{
    if (!by_sluid || is_populated(by_id))
        return false;
    return is_populated(by_sluid) ? true : slurm_names_by_sluid(job->slurm_conf);
}

int slurm_cgroup_keep(const struct slurm_job *job, uint64_t *id)
{
    const char *scope = NULL;
    struct stat inode;
    int r = slurm_check_tracking(job->slurm_conf);

    if (r == 0)
        r = find_scope(job->node, &scope);
    if (r < 0)
        return r;

    const char *by_id = format("%s/%s", scope, name_by_id(job->id));
    const char *by_sluid = job->sluid ? format("%s/%s", scope, job->sluid) : NULL;
    r = uses_sluid(job, by_id, by_sluid);
    if (r < 0)
        return r;

    const char *path = r ? by_sluid : by_id;
    const char *other = r ? by_id : by_sluid;
    r = make_cgroup(path, job->id, false);
    if (r == 0 && other)
        r = make_cgroup(other, job->id, true);
    if (r == 0 && stat(path, &inode) == 0) {
        *id = inode.st_ino;
        return 0;
    }
    return client_fail(r < 0 ? r : -errno, "cannot make the job's cgroup in %s: %m; the prolog must run as root",
                       scope);
}

void slurm_cgroup_block(const struct slurm_job *job)
{
    struct strings scopes = {0};

    find_in_scope(job->node, "", &scopes);
    for (size_t i = 0; i < scopes.count; i++) {
        make_cgroup(format("%s/%s", scopes.items[i], name_by_id(job->id)), job->id, true);
        if (job->sluid)
            make_cgroup(format("%s/%s", scopes.items[i], job->sluid), job->id, true);
    }
    strings_free(&scopes);
}

const char *slurm_cgroup_misplaced(const char *node, uint32_t job)
{
    struct strings paths = find_cgroups(node, job);
    const char *tried = NULL;
    bool kept = false;

    for (size_t i = 0; i < paths.count; i++) {
        char text[128];

        if (file_read(text, sizeof(text), "%s/cgroup.max.descendants", paths.items[i]) < 0 || strcmp(text, "0") != 0)
            kept = true;
        /* slurmstepd turns the controllers on just before it makes a step's cgroup. */
        else if (file_read(text, sizeof(text), "%s/cgroup.subtree_control", paths.items[i]) > 0)
            tried = name_of(paths.items[i]);
    }
    strings_free(&paths);
    return kept ? tried : NULL;
}

void slurm_cgroup_let_go(const char *node, uint32_t job)
{
    struct strings paths = find_cgroups(node, job);

    for (size_t i = 0; i < paths.count; i++)
        if (rmdir(keeper_in(paths.items[i], job)) == 0)
            (void)rmdir(paths.items[i]);
    strings_free(&paths);
}

bool slurm_cgroup_has_processes(const char *node, uint32_t job)
{
    struct strings paths = find_cgroups(node, job);
    bool populated = false;

    for (size_t i = 0; i < paths.count; i++)
        populated |= is_populated(paths.items[i]);
    strings_free(&paths);
    return populated;
}
