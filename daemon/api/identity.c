#include "daemon/api/identity.h"

#include "common/base/scope.h"

#include <stdio.h>
#include <string.h>

/* Until the directory has named a range's owner, the range counts as a user of its own. */
static uid_t owner_of_range(struct state *state, const struct subordinate_range *range)
{
    uint32_t owner;

    if (id_parse(range->owner, &owner) || local_id_of(range->owner, false, &owner))
        return owner ? owner : CONTAINED_ROOT;

    struct user *user = range->first ? user_get(state, range->first) : NULL;
    if (!user)
        return CONTAINED_ROOT;
    if (!user->local && (!user->is_range || strcmp(user->name, range->owner) != 0)) {
        user->is_range = true;
        user->range_owner = 0;
        TEXT_FORMAT(user->name, "%s", range->owner);
    }
    return user->range_owner ? user->range_owner : user->uid;
}

/* 0 unless the uid is a subordinate one. A directory can hand out ranges too, and then the caller's login tells. */
static uid_t owner_of(struct state *state, const struct caller *caller)
{
    AUTO_FCLOSE FILE *ranges = fopen("/etc/subuid", "re");
    struct subordinate_range range;

    if (ranges && subordinate_range_find(ranges, caller->who.uid, &range))
        return owner_of_range(state, &range);
    return caller->origin.other_users && caller->origin.login != caller->who.uid ? caller->origin.login : 0;
}

struct user *identity_find_user(struct state *state, struct caller *caller)
{
    struct credentials *who = &caller->who;
    const struct process_origin *origin = &caller->origin;
    struct user *user = user_get(state, who->uid);

    if (!user || who->uid == 0 || who->uid == CONTAINED_ROOT)
        return user;
    who->owner = user->local ? 0 : owner_of(state, caller);
    /* A user's own sandbox descends from their login. Any other container's root can take any uid. */
    who->stranger = origin->other_pids && origin->login != (who->owner ? who->owner : who->uid);
    /* Anyone can make a user namespace, which must not rid them of their limits. */
    if (who->stranger && !who->owner && !origin->other_users)
        who->owner = CONTAINED_ROOT;
    who->chose_groups = who->owner || origin->other_users;
    if (who->owner && who->owner != who->uid) {
        user_drop_if_unused(user);
        user = user_get(state, who->owner);
    }
    if (user)
        user->wants_groups |= who->chose_groups;
    return user;
}
