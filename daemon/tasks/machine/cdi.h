/* The Container Device Interface's description of this host's GPUs, from which an engine gives a container its nodes
 * and the hook that leases them. Both calls block. */
#pragma once

#include "common/base/error.h"
#include "daemon/config/config.h"
#include "daemon/config/options.h"
#include "daemon/tasks/machine/findings.h"

/* On failure there is no spec: an old one would name other GPUs. */
int cdi_publish(const struct options *options, const struct config *config, const struct findings *findings,
                struct error *error);
void cdi_withdraw(const struct options *options);
