#include "client/slurm/naming.h"

#include "client/ipc/error.h"
#include "client/slurm/conf.h"
#include "client/slurm/scontrol.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    FIRST_WITH_SLUID_PATHS = 2605 /* 25.11 gives a job a SLUID too, and names its cgroup job_ID */
};

/* Leaves `value` alone if the file lacks the key. The last line that has it counts. */
static int read_key(const char *path, const char *key, const char **value)
{
    struct strings lines = {0};
    int r = slurm_conf_read(path, &lines);

    for (size_t i = 0; i < lines.count; i++) {
        const char *found = slurm_conf_value(lines.items[i], key);

        *value = found ? found : *value;
    }
    strings_free(&lines);
    return r;
}

int slurm_check_tracking(const char *slurm_conf)
{
    const char *plugin = "proctrack/cgroup";
    int r = read_key(slurm_conf, "ProctrackType", &plugin);

    if (r < 0 || strstr(plugin, "cgroup"))
        return r;
    return client_fail(-ENOTSUP,
                       "%s has ProctrackType=%s, so jobs have no cgroup to lease to; set proctrack/cgroup and restart "
                       "Slurm",
                       slurm_conf, plugin);
}

static bool is_true(const char *word)
{
    return !strcasecmp(word, "yes") || !strcasecmp(word, "up") || !strcasecmp(word, "true") || !strcmp(word, "1");
}

int slurm_names_by_sluid(const char *slurm_conf)
{
    const char *path = path_beside(slurm_conf, "cgroup.conf");
    const char *by_id = NULL;
    int r = access(path, F_OK) == 0 ? read_key(path, "CgroupJobIdPaths", &by_id) : 0;

    if (r < 0)
        return r;
    /* A release that lacks the key does not start with it. */
    if (by_id)
        return !is_true(by_id);
    r = scontrol_version();
    return r < 0 ? r : r >= FIRST_WITH_SLUID_PATHS;
}
