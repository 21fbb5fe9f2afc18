/* A user's name, for a child process whose real work must not wait for a directory service. All of a task's look-ups
 * together wait 300 ms at most. */
#pragma once

#include "common/base/users.h"

/* Gives "uid N" if no name comes in time. */
void user_name_quickly(uid_t uid, char name[USER_NAME_SIZE]);

/* Between two tasks of one process. */
void user_name_renew_patience(void);
