/* The list of bookings. It outlasts the boot and the state file, in a file of its own beside the history, which names
 * times by the calendar and GPUs by serial number and address. A booking enters the state file only once it is
 * admitted. */
#pragma once

#include "daemon/engine/core/engine.h"

int bookings_open(struct engine *engine);
void bookings_close(struct engine *engine);

/* After each discovery and each setting of the date, once the policy runs: gives the policy the bookings whose GPUs are
 * there, with their devices and times as they now stand. */
void bookings_apply(struct engine *engine);

/* For a booking that the policy has just accepted. False when out of memory. */
bool bookings_add(struct engine *engine, const struct lease *lease);

/* A write that fails leaves its reason among the state's problems. */
void bookings_write_if_due(struct engine *engine);

/* Asks for a write after this event, and tells when that has ended. The ticket 0 has always ended. */
uint64_t bookings_ticket(struct engine *engine);
bool bookings_are_written(const struct engine *engine, uint64_t ticket);
