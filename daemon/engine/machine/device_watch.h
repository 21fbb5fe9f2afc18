/* Hears, so that nothing polls, from udev of devices that come and go, and from inotify of opens and closes of their
 * nodes. */
#pragma once

#include "daemon/engine/core/engine.h"

int device_watch_open(struct engine *engine);
void device_watch_close(struct engine *engine);

/* Listens for opens and closes only while some device waits for them. */
void device_watch_update(struct engine *engine);

/* /dev/dri may have been made anew. */
void device_watch_renew(struct engine *engine);

/* Asks for a discovery after a delay, in place of any earlier such request. */
void discovery_request_in(struct engine *engine, uint64_t delay_ms);
