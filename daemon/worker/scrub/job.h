/* Carries out one command of proto/scrub_command.h on a GPU whose KFD context and events are open. */
#pragma once

#include "daemon/worker/kfd/kfd.h"
#include "proto/scrub_command.h"

int scrub_job_run(struct kfd_gpu *gpu, enum scrub_command command, uint32_t pattern, struct scrub_counts *found,
                  struct error *error);
