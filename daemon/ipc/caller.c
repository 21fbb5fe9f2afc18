#include "daemon/ipc/caller.h"

#include "common/base/scope.h"
#include "daemon/host/process/pidfd.h"
#include "daemon/host/process/process.h"
#include "daemon/policy/policy.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

static int read_groups(int socket, gid_t primary, struct credentials *who)
{
    socklen_t size = 0;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE)
        return -errno;

    gid_t *groups = malloc(size + sizeof(gid_t));
    if (!groups)
        return -ENOMEM;
    who->groups = groups;
    groups[0] = primary;
    if (size && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &size) < 0)
        return -errno;
    who->group_count = 1 + size / sizeof(gid_t);
    return 0;
}

bool caller_is_in_container(const struct caller *caller)
{
    return caller->origin.other_pids || caller->origin.other_users || process_in_container(caller->pid) ||
           process_wait(caller->pidfd, 0);
}

int caller_read(int socket, struct caller *caller)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);

    *caller = (struct caller){.pidfd = -1};
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return -errno;
    caller->pid = credentials.pid;
    caller->who.uid = credentials.uid;

    /* Only a kernel without the option may fall back on the pid: any other error means that the process has gone. */
    size = sizeof(caller->pidfd);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &caller->pidfd, &size) < 0)
        caller->pidfd = errno == ENOPROTOOPT ? process_open(caller->pid) : -errno;
    if (caller->pidfd < 0)
        return caller->pidfd;
    caller->origin = origin_read(caller->pid, caller->pidfd);
    caller->who.contained = caller->origin.other_pids || caller->origin.other_users;

    /* A container's root has the container's groups too. A daemon without privilege cannot look, and has nothing to
     * protect. */
    if (credentials.uid == 0 && geteuid() == 0 && caller_is_in_container(caller)) {
        caller->who = (struct credentials){.uid = CONTAINED_ROOT, .contained = true, .stranger = true};
        return 0;
    }
    return read_groups(socket, credentials.gid, &caller->who);
}

void caller_free(struct caller *caller)
{
    scope_close(&caller->pidfd);
    free((void *)caller->who.groups);
}
