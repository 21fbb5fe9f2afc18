/* Keeps the history within HistorySize=. */
#pragma once

#include "daemon/engine/core/engine.h"

int history_trim_open(struct engine *engine);
void history_trim_close(struct engine *engine);

/* A trim is due when a file has become full, or the size has been lowered. */
void history_trim_if_due(struct engine *engine);
