/* The worker's side of time slicing (proto/timeslice.h): it pauses and resumes the client's queues on the daemon's
 * commands, and reports whether they have work. */
#pragma once

#include "daemon/worker/server/client.h"

/* Carries out the latest command and reports any change. Sets `timeout_ms` if it must be called again by then. */
int timeslice_update(struct client *client, int *timeout_ms, struct error *error);

/* Call when a request has arrived. False when the request must wait for the client's next slice. */
bool timeslice_admit_request(struct client *client);
