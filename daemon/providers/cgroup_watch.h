/* Follows the cgroups of batch jobs and pods, which others make and remove. A lease ends with its cgroup, except that
 * a claim's lease only loses that pod. Nothing polls: inotify reports an rmdir to the cgroup's parent. */
#pragma once

#include "daemon/engine/core/engine.h"

/* Acts on the cgroups that have gone, and watches the rest. Call it after a restart and after adding a cgroup. */
void cgroup_watch_review(struct engine *engine);
void cgroup_watch_close(struct engine *engine);
