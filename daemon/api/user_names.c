#include "daemon/api/user_names.h"

#include "daemon/engine/core/name_service.h"

bool user_name_known(const struct api *api, uid_t uid, char name[USER_NAME_SIZE])
{
    struct user *user = user_get(api->state, uid);

    if (!user) {
        text_format(name, USER_NAME_SIZE, "uid %u", uid);
        return false;
    }
    if (!user->local && !user->lookup.ended_at)
        name_service_ask_about(api->engine, user);

    bool awaited = user_awaits_lookup(api->state, user);
    text_format(name, USER_NAME_SIZE, "%s", user->name);
    user_drop_if_unused(user);
    return awaited;
}
