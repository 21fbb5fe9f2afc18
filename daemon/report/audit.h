/* The account of who had what. Each of these writes to the journal and the counters, and all but a refusal to the
 * history too. None waits for a reader or a disk. */
#pragma once

#include "daemon/report/reporter.h"
#include "daemon/state/device.h"
#include "daemon/state/lease.h"

void audit_grant(struct reporter *reporter, const struct lease *lease);
void audit_end(struct reporter *reporter, const struct lease *lease);
void audit_join(struct reporter *reporter, const struct lease *lease, const struct pod *pod);
void audit_refusal(struct reporter *reporter, const struct lease *lease, const struct refusal *refusal);
void audit_exit(struct reporter *reporter, const struct lease *lease);
void audit_clean(struct reporter *reporter, const struct device *device, bool cleaned);
void audit_spell_began(struct reporter *reporter, const struct device *device);
void audit_spell_ended(struct reporter *reporter, const struct device *device);
void audit_quarantine(struct reporter *reporter, const struct device *device);
void audit_drain(struct reporter *reporter, const struct device *device, const char *fault);
