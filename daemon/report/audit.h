/* The journal's and the history's account of who had what. */
#pragma once

#include "daemon/state/device.h"
#include "daemon/state/lease.h"

void audit_grant(struct tenancy *tenancy);
void audit_end(struct tenancy *tenancy);
void audit_refusal(struct tenancy *tenancy, const struct refusal *refusal);
void audit_clean(struct station *station, bool cleaned);
void audit_quarantine(struct station *station);
