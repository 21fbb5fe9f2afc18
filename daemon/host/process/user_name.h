#pragma once

#include "common/base/users.h"

/* For a helper whose real work must not wait for a directory service: it gives that a moment, and then "uid N". */
void user_name_quickly(uid_t uid, char name[USER_NAME_SIZE]);
