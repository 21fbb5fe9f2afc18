#include "daemon/api/exempt.h"

#include "common/base/scope.h"
#include "daemon/engine/machine/exempt_cgroups.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/store/protobuf.h"

#include <limits.h>

enum {
    ROOT_CGROUP_ID = 1
};

void on_exempt(struct client *client, const Wire__Request *request)
{
    const Wire__Exempt *exempt = request->exempt;
    struct error error;

    if (exempt->n_cgroups > EXEMPT_CGROUPS_MAX) {
        client_refuse(client, WIRE__ERROR__CODE__INVALID,
                      "%zu cgroups are too many to exempt; the most is %d: name a cgroup above them", exempt->n_cgroups,
                      EXEMPT_CGROUPS_MAX);
        return;
    }
    for (size_t i = 0; i < exempt->n_cgroups; i++) {
        if (exempt->cgroups[i] <= ROOT_CGROUP_ID) {
            client_refuse(client, WIRE__ERROR__CODE__INVALID,
                          "%ju is not the id of a cgroup below the root: give the inode number of its directory",
                          (uintmax_t)exempt->cgroups[i]);
            return;
        }
    }
    if (exempt_cgroups_replace(client->api->engine, exempt->cgroups, exempt->n_cgroups, &error) < 0)
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "%s. Try again", error.text);
    else
        client_reply(client, &(Wire__Reply)WIRE__REPLY__INIT, NULL);
}

/* The directory, such as /sys/fs/cgroup/a.slice. False once the cgroup has been removed. */
static bool find_directory(int root, uint64_t id, char path[PATH_MAX])
{
    AUTO_CLOSE int cgroup = cgroup_open_by_id(root, id);
    char link[32];

    TEXT_FORMAT(link, "/proc/self/fd/%d", cgroup);
    return cgroup >= 0 && readlink(link, path, PATH_MAX - 1) > 0;
}

void exempt_describe(struct arena *arena, const struct client *client, Wire__Status *status)
{
    const struct exempt_cgroups *set = &client->state->exempt_cgroups;

    if (set->count == 0 || !client_is_admin(client))
        return;
    status->exempt_cgroups = arena_alloc(arena, set->count * sizeof(void *));
    for (size_t i = 0; i < set->count; i++) {
        char path[PATH_MAX] = "";

        if (client->state->has_gate && !find_directory(client->api->engine->host.cgroup_root, set->ids[i], path))
            continue;
        Wire__ExemptCgroup *cgroup = arena_new_message(arena, &wire__exempt_cgroup__descriptor);
        if (arena->exhausted)
            return;
        cgroup->id = set->ids[i];
        cgroup->directory = path[0] ? arena_copy_text(arena, path) : NULL;
        status->exempt_cgroups[status->n_exempt_cgroups++] = cgroup;
    }
}
