/* The pods that --exempt names. The daemon is told their cgroups as they come and go, and the gate lets those through.
 */
#pragma once

#include "client/kubelet/plugin.h"

struct agents {
    struct plugin *plugin;
    struct event *changes; /* on an inotify descriptor; NULL if no agent is named */
};

int agents_open(struct agents *agents, struct plugin *plugin, struct event_base *events, struct error *error);
void agents_close(struct agents *agents);

/* Replaces the daemon's set, even by an empty one, which ends the exemptions that an earlier run asked for. */
void agents_update(struct agents *agents);
