/* The DRA driver's side of the kubelet's calls. The context of each is the plugin. */
#pragma once

#include "client/kubelet/plugin.h"

enum {
    DRA_HEALTH_SECONDS = 20 /* after 30 s with no report, the kubelet calls a device's health unknown */
};

extern const struct grpc_method dra_methods[];

/* Returns whether a kubelet listens. */
bool dra_report_health(struct plugin *plugin);

/* Looks after the leases of claims that have no pod, for as long as there are any. */
void dra_check_unused_claims(struct plugin *plugin);
