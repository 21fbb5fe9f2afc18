/* Reads the stored detached jobs, and joins them to the leases that an earlier daemon of this boot left. */
#pragma once

#include "daemon/providers/jobs/job.h"

/* This waits for the disk, so it is only for the daemon's start. A damaged record is logged and passed over. */
int jobs_load(struct jobs *jobs);
