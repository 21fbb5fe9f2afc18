/* Asks the directory service for the configuration's names, and for users' names and groups. Nobody waits long for an
 * answer, and what is not answered is asked again. When an answer changes a user's limits, their leases follow. */
#pragma once

#include "daemon/engine/core/engine.h"

int name_service_open(struct engine *engine);
void name_service_close(struct engine *engine);

/* At the start, and after each reload. */
void name_service_take_configuration(struct engine *engine);

/* Asks about that user unless the last answer is recent, and about names that have no id. */
void name_service_ask_about(struct engine *engine, struct user *user);

/* True once after a lookup has ended, or has been waited for long enough. */
bool name_service_take_news(struct engine *engine);
