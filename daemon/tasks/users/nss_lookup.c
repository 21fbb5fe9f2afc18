#include "daemon/tasks/users/nss_lookup.h"

#include "common/base/scope.h"

#include <grp.h>
#include <pwd.h>

static void find_user(const struct nss_input *input, struct nss_result *result)
{
    const struct passwd *user = input->user == NSS_BY_NAME ? getpwnam(input->name) : getpwuid(input->uid);
    int count = NSS_GROUPS_MAX;

    if (!user)
        return;
    result->uid = user->pw_uid;
    TEXT_FORMAT(result->name, "%s", user->pw_name);
    result->found = true;
    if (input->wants_groups && getgrouplist(result->name, user->pw_gid, result->groups, &count) > 0)
        result->group_count = count;
}

/* The user comes first: a name that is missing just after the directory has answered for the user is none of theirs.
 * Names that were asked for before come last, so that a slow directory gets through all of them in the end. */
static int work(const struct host *host, const void *in, void *out, struct error *error)
{
    static const enum name_state order[] = {NAME_UNASKED, NAME_FOUND_EARLIER, NAME_UNANSWERED, NAME_MISSING};
    const struct nss_input *input = in;
    struct nss_result *result = out;

    (void)host;
    (void)error;
    if (input->user != NSS_NO_USER)
        find_user(input, result);
    for (size_t k = 0; k < COUNT_OF(order) && (result->found || input->user == NSS_NO_USER); k++)
        for (size_t i = 0; i < input->names.count; i++)
            if (input->names.list[i].state == order[k])
                result->names[i] = config_name_look_up(&input->names, i);
    return 0;
}

const struct task_kind nss_task = {.what = "asking the directory service",
                                   .input_size = sizeof(struct nss_input),
                                   .result_size = sizeof(struct nss_result),
                                   .work = work};
