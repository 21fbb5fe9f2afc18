/* The worker's part in proto/scrub_command.h. */
#pragma once

#include "daemon/worker/clean/scrub_shader.h"

/* SCRUB_COMMANDS for anything but an option that names one. */
enum scrub_command scrub_job_mode(const char *argument);

/* Receives the pattern, and leaves the report in `error`. */
int scrub_job_run(struct kfd_gpu *gpu, enum scrub_command mode, int socket, struct error *error);

int scrub_job_exit_status(int r);
