/* GPUs and leases in words, for every command alike. The strings are scratch, and not yet safe. */
#pragma once

#include "client/output/output.h"
#include "proto/gpuvalet.pb-c.h"

const char *describe_name(const Wire__Unit *device);
const char *describe_state(const Wire__Unit *device); /* the mode, where that says more */
enum colour state_colour(const Wire__Unit *device);

/* The memory of the whole GPU that the device belongs to, and "12G/192G". */
uint64_t gpu_vram_bytes(const Wire__Status *status, const Wire__Unit *device);
const char *describe_memory(const Wire__Status *status, const Wire__Unit *device);
const char *describe_bytes(uint64_t bytes);              /* "1073741824 bytes (1G)" */
const char *describe_stranded(const Wire__Unit *device); /* NULL unless the last wipe found some */
uint64_t wipe_rate(const Wire__Wipe *wipe);              /* in bytes a second */

/* "1 uncorrectable and 3 corrected memory errors, 16 retired pages" */
const char *describe_health(const Wire__Health *health);

const char *pod_name(const Wire__Pod *pod);                     /* "namespace/name" */
const char *lease_user(const Wire__Lease *lease);               /* or its pod */
const char *describe_ids(const char *const *ids, size_t count); /* "GPUs 0,1.0-1.7" */
const char *describe_gpus(const Wire__Lease *lease);            /* likewise */
const char *describe_lease(const Wire__Lease *lease);
const char *describe_waiting(const Wire__Lease *lease);
const char *describe_expiry(const Wire__Lease *lease); /* "until 17:00 (8h left)" */
const char *describe_until(uint64_t expires_at);       /* likewise; UINT64_MAX for no expiry */

const char *time_since(uint64_t at_ms);

/* Of a booking: "from 14:00 until 16:00 (2h)", and that with its user, GPUs and note. */
const char *describe_period(const Wire__Lease *booking);
const char *describe_booking(const Wire__Lease *booking);
