/* What the daemon tells systemd: that it is ready, alive or stopping. This is not sd_notify, which waits for as long as
 * systemd is busy or frozen. Without NOTIFY_SOCKET it does nothing. */
#pragma once

#include "daemon/loop/backlog.h"
#include "daemon/loop/loop.h"

struct service_manager {
    struct backlog backlog;
    struct fd_watch watchdog;
};

/* `manager` starts zeroed, and is closed also after a failure. */
int service_manager_open(struct service_manager *manager, struct loop *loop);
void service_manager_close(struct service_manager *manager);

void service_manager_notify(struct service_manager *manager, const char *assignment);
