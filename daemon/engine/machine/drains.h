/* The list of drained devices, with each GPU's health record, so that a fault and its drain are stored as one. It
 * outlasts the boot and the state file, in a file of its own beside the history. */
#pragma once

#include "daemon/engine/core/engine.h"

/* After records_load. */
int drains_open(struct engine *engine);
void drains_close(struct engine *engine);

/* After each discovery: drains the devices that the list names, and gives each GPU its health record. */
void drains_apply(struct engine *engine);

/* After an admin's order: makes the list say what the devices do. */
void drains_note(struct engine *engine);

/* A write that fails leaves its reason among the state's problems. */
void drains_write_if_due(struct engine *engine);
bool drains_are_being_written(const struct engine *engine);
