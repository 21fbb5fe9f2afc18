/* gpuvalet_exempt_cgroups. */
#include "client/ipc/connection.h"
#include "client/lib/include/gpuvalet.h"

#include <errno.h>

int gpuvalet_exempt_cgroups(const uint64_t *cgroup_ids, size_t count)
{
    Wire__Exempt exempt = WIRE__EXEMPT__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    struct reply reply = REPLY_INIT;

    if (count > GPUVALET_EXEMPT_CGROUPS_MAX)
        return client_fail(-EINVAL, "%zu cgroups are too many to exempt; the most is %d: name a cgroup above them",
                           count, GPUVALET_EXEMPT_CGROUPS_MAX);
    if (count > 0 && !cgroup_ids)
        return client_fail(-EINVAL, "the cgroups to exempt are NULL: to exempt none, give a count of 0");
    exempt.n_cgroups = count;
    exempt.cgroups = (uint64_t *)cgroup_ids;
    request.body_case = WIRE__REQUEST__BODY_EXEMPT;
    request.exempt = &exempt;
    int r = connection_ask(NULL, &request, deadline_after(ANSWER_TIMEOUT_MS), &reply);
    reply_free(&reply);
    return r;
}
