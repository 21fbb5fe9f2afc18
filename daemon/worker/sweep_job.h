/* The worker's part in proto/scrub_command.h. */
#pragma once

#include "daemon/worker/sweep.h"

/* SWEEP_MODES for anything but an option that names one. */
enum sweep_mode sweep_job_mode(const char *argument);

/* Receives the pattern, and leaves the report in `error`. */
int sweep_job_run(struct kfd_gpu *gpu, enum sweep_mode mode, int socket, struct error *error);

int sweep_job_exit_status(int r);
