/* The socket that clients connect to: systemd's, or one of our own. A listener is ready for listener_open when it is
 * zeroed, and may be closed without having been opened. */
#pragma once

#include "common/base/error.h"
#include "daemon/loop/loop.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

struct listener {
    struct loop *loop; /* NULL until it is open */
    const char *path;
    int socket;
    bool own; /* not systemd's */
    struct loop_source connecting;
    struct timer pause, flood_over;
    unsigned accepted, busy_checks;

    void (*on_accept)(void *context, int fd); /* NULL until it is started */
    void *context;
};

/* Clients can connect from listener_open on, and are accepted from listener_start on. */
int listener_open(struct listener *listener, struct loop *loop, const char *path, struct error *error);
void listener_start(struct listener *listener, void (*on_accept)(void *context, int fd), void *context);
void listener_close(struct listener *listener);

/* After a start that failed: leaves the reason in a file beside the socket, where clients look for it. Under socket
 * activation each waiting client would start the daemon again at once, until systemd closed the socket for good. So
 * this also blocks for a second, and turns away those who connect. */
void listener_report_failure(const struct listener *listener, const char *failure);
