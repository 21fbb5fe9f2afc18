/* A client's requests for scratch memory, which is zeroed VRAM that counts against the quota like a buffer. It is
 * allocated when the client asks, so that a refusal reaches the caller, and installed when the firmware does. */
#pragma once

#include "daemon/worker/server/client.h"

int client_reserve_scratch(struct client *client, const Worker__ReserveScratch *request, struct error *error);

/* Answers the firmware, if it has stopped the queue. -ENOEXEC if the queue cannot go on. */
int client_supply_scratch(struct client *client, struct client_queue *queue, struct error *error);

/* Once the queue is off the hardware. */
void client_free_scratch(struct client *client, struct client_queue *queue);
