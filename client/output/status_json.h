/* The daemon's messages as JSON. Every field is always there; one that does not apply is null. */
#pragma once

#include "client/output/report.h"
#include "proto/gpuvalet.pb-c.h"

void report_wipe(json_object *parent, const Wire__Wipe *wipe); /* as "wipe"; NULL is null */
void report_lease(json_object *parent, const char *key, const Wire__Lease *lease);
void report_leases(json_object *parent, const char *key, Wire__Lease *const *leases, size_t count);
json_object *report_status(const Wire__Status *status);
