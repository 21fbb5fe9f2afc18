/* A tenant's id is a uid, with one of these bits above it where the uid alone would join strangers. Ids are stored. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define TENANT_SERVICE (UINT64_C(1) << 63)   /* the rest is a hash of the name of a unit, a VM or a driver */
#define TENANT_CONTAINER (UINT64_C(1) << 62) /* one of root's, or a pod of them; the rest is a hash of its name */

static inline uid_t tenant_id_uid(uint64_t id)
{
    return id & TENANT_CONTAINER ? 0 : (uid_t)id;
}
