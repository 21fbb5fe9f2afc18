/* Ending an external lease, whose handle was detached long ago and in another process. */
#include "client/ipc/connection.h"
#include "client/lib/include/gpuvalet.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static int list_gpus(const Wire__Reply *reply, char **gpus)
{
    size_t size;
    FILE *list = open_memstream(gpus, &size);

    if (!list)
        return client_fail_memory();
    for (size_t i = 0; reply->n_leases > 0 && i < reply->leases[0]->n_gpus; i++)
        (void)fprintf(list, "%s%s", i > 0 ? "," : "", reply->leases[0]->gpus[i]->id);
    if (fclose(list) == 0 && *gpus)
        return 0;
    free(*gpus);
    *gpus = NULL;
    return client_fail_memory();
}

int gpuvalet_release_by_key(const char *key, uint64_t timeout_ms, char **gpus)
{
    Wire__Release release = WIRE__RELEASE__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    struct reply reply = REPLY_INIT;

    if (gpus)
        *gpus = NULL;
    /* A Release that names nothing would end the user's reservations. */
    if (!key || !*key)
        return client_fail(-EINVAL, "a release by key needs the key with which the lease was taken");
    release.key = (char *)key;
    request.body_case = WIRE__REQUEST__BODY_RELEASE;
    request.release = &release;
    int r = connection_ask(NULL, &request, deadline_after(timeout_ms), &reply);
    if (r == 0 && gpus)
        r = list_gpus(reply.message, gpus);
    reply_free(&reply);
    return r;
}
