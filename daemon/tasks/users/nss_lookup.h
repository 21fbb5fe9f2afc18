/* The task that asks the directory service, through NSS, for one user and for the configuration's unresolved names. The
 * answers are written as they come, so those from before a timeout count. */
#pragma once

#include "common/base/users.h"
#include "daemon/config/names.h"
#include "daemon/tasks/common/task.h"

enum {
    NSS_GROUPS_MAX = 4096
};

struct nss_input {
    enum {
        NSS_NO_USER,
        NSS_BY_UID,
        NSS_BY_NAME
    } user;
    uid_t uid;
    char name[USER_NAME_SIZE];
    bool wants_groups;
    struct config_names names;
};

struct nss_result {
    bool found;
    uid_t uid;
    char name[USER_NAME_SIZE];
    int group_count; /* 0 when unknown */
    gid_t groups[NSS_GROUPS_MAX];
    struct config_name names[CONFIG_NAMES_MAX]; /* NAME_UNASKED where there is no answer */
};

extern const struct task_kind nss_task;
