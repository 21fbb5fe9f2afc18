/* What a brokered lease's GPUs have, and what is left of its limits. Each call asks the worker. */
#include "client/lib/broker/retire.h"

#include <errno.h>

_Static_assert((int)GPUVALET_FACT_HANG_LIMIT_MS == (int)WORKER__DESCRIBE__FACT__HANG_LIMIT_MS,
               "the library numbers facts as the wire does");

int gpuvalet_lease_fact(struct gpuvalet_lease *lease, size_t gpu, enum gpuvalet_fact fact, uint64_t *value)
{
    Worker__Describe wanted = WORKER__DESCRIBE__INIT;
    Worker__Request request = WORKER__REQUEST__INIT;
    struct worker_reply reply = {0};
    int r = lease_check(lease);

    *value = 0;
    if (r < 0)
        return r;
    wanted.gpu = gpu < UINT32_MAX ? (uint32_t)gpu : UINT32_MAX;
    request.body_case = WORKER__REQUEST__BODY_DESCRIBE;
    request.describe = &wanted;
    /* Another thread may be restarting the lease, and so freeing what is retired. */
    if (lease_begin_free(&lease)) {
        retire_collect(lease);
        lease_end_free(lease);
    }
    r = broker_call(lease, &request, &reply);
    if (r == 0 && (size_t)fact < reply.message->n_facts)
        *value = reply.message->facts[fact];
    else if (r == 0)
        r = client_fail(-EINVAL, "the lease's worker knows no fact %d", (int)fact);
    worker_reply_free(&reply);
    return r;
}
