/* Names for the uids that a status mentions. */
#pragma once

#include "daemon/api/client.h"

/* Gives the name as far as it is known, and asks the directory service if need be. True while its answer is worth
 * waiting for. */
bool user_name_known(const struct api *api, uid_t uid, char name[USER_NAME_SIZE]);
