/* Asks the directory service, through NSS and in helpers, for the configuration's names and for users' names and
 * groups. Nobody waits long for an answer, and what is not answered is asked again. */
#pragma once

#include "daemon/state/lease.h"

/* At the start, and after each reload. */
void lookups_begin(struct server *server);

/* Asks about that user unless the last answer is recent, and about names that have no id. */
void lookup_account(struct account *account);

/* An answer is expected in a moment. With NULL, for the configuration's names alone. */
bool lookup_is_awaited(const struct server *server, const struct account *account);

/* Whose sections of the configuration limit the lease. Returns the doubts about that. */
unsigned lookup_limited_as(const struct tenancy *tenancy, struct credentials *who);
