#include "daemon/ipc/caller.h"

#include "common/base/scope.h"

#include <string.h>
#include <sys/socket.h>

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

static int read_groups(struct peer *peer, gid_t primary)
{
    socklen_t size = 0;

    if (getsockopt(peer->fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE)
        return -errno;
    gid_t *groups = malloc(size + sizeof(gid_t));
    if (!groups)
        return -ENOMEM;
    peer->who.groups = groups;
    groups[0] = primary;
    if (size && getsockopt(peer->fd, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &size) < 0)
        return -errno;
    peer->who.group_count = 1 + size / sizeof(gid_t);
    return 0;
}

/* The second test can be stalled by the process, so it is only for admins, and for root with the host's pids and users,
 * which could as well send the daemon SIGSTOP. */
static bool is_in_container(const struct peer *peer)
{
    return peer->origin.other_pids || peer->origin.other_users || process_in_container(peer->pid) ||
           process_wait(peer->pidfd, 0);
}

int identity_read(struct peer *peer)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);

    if (getsockopt(peer->fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return -errno;
    peer->pid = credentials.pid;
    peer->who.uid = credentials.uid;
    size = sizeof(peer->pidfd);
    /* Only a kernel without the option may fall back on the pid: any other error means that the process has gone. */
    if (getsockopt(peer->fd, SOL_SOCKET, SO_PEERPIDFD, &peer->pidfd, &size) < 0)
        peer->pidfd = errno == ENOPROTOOPT ? process_open(peer->pid) : -errno;
    if (peer->pidfd < 0)
        return peer->pidfd;
    peer->origin = origin_read(peer->pid, peer->pidfd);
    peer->who.contained = peer->origin.other_pids || peer->origin.other_users;
    /* Its groups are the container's too. A daemon without privilege cannot look, and has nothing to protect. */
    if (credentials.uid == 0 && geteuid() == 0 && is_in_container(peer)) {
        peer->who = (struct credentials){.uid = CONTAINED_ROOT, .contained = true, .stranger = true};
        return 0;
    }
    return read_groups(peer, credentials.gid);
}

bool peer_is_admin(const struct peer *peer)
{
    return (peer->who.uid == geteuid() || config_is_admin(&peer->server->config, &peer->who)) && !is_in_container(peer);
}

/* Until the directory has named a range's owner, the range has an account of its own. */
static uid_t owner_of_range(struct server *server, const struct subordinate_range *range)
{
    uint32_t owner;

    if (id_parse(range->owner, &owner) || local_id_of(range->owner, false, &owner))
        return owner ? owner : CONTAINED_ROOT;
    struct account *account = range->first ? account_get(server, range->first) : NULL;
    if (!account)
        return CONTAINED_ROOT;
    if (!account->local && (!account->is_range || strcmp(account->name, range->owner) != 0)) {
        account->is_range = true;
        account->range_owner = 0;
        TEXT_FORMAT(account->name, "%s", range->owner);
    }
    return account->range_owner ? account->range_owner : account->uid;
}

/* 0 unless the uid is a subordinate one. A directory can hand out ranges too, and then the login tells. */
static uid_t owner_of(const struct peer *peer)
{
    AUTO_FCLOSE FILE *ranges = fopen("/etc/subuid", "re");
    struct subordinate_range range;

    if (ranges && subordinate_range_find(ranges, peer->who.uid, &range))
        return owner_of_range(peer->server, &range);
    return peer->origin.other_users && peer->origin.login != peer->who.uid ? peer->origin.login : 0;
}

struct account *identity_account(struct peer *peer)
{
    struct credentials *who = &peer->who;
    struct account *account = account_get(peer->server, who->uid);

    if (!account || who->uid == 0 || who->uid == CONTAINED_ROOT)
        return account;
    who->owner = account->local ? 0 : owner_of(peer);
    /* A user's own sandbox descends from their login. Any other container's root can take any uid. */
    who->stranger = peer->origin.other_pids && peer->origin.login != (who->owner ? who->owner : who->uid);
    /* Anyone can make a user namespace, which must not rid them of their limits. */
    if (who->stranger && !who->owner && !peer->origin.other_users)
        who->owner = CONTAINED_ROOT;
    who->chose_groups = who->owner || peer->origin.other_users;
    if (who->owner && who->owner != who->uid) {
        account_drop_if_unused(account);
        account = account_get(peer->server, who->owner);
    }
    if (account)
        account->wants_groups |= who->chose_groups;
    return account;
}
