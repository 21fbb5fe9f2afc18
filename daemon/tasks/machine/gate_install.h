/* Puts the gate up, fits it and the device nodes to the machine, and takes it down. All of this can block. */
#pragma once

#include "common/base/error.h"
#include "daemon/config/config.h"
#include "daemon/tasks/common/task.h"
#include "daemon/tasks/machine/findings.h"

int gate_install(bool *was_attached, struct error *error);

/* Also fills in the findings' `unused` and `exempt_opens`. */
int gate_fit(const struct host *host, const struct config *config, struct findings *findings, struct error *error);

/* Brings the distribution's permissions back too. */
int gate_uninstall(struct error *error);
