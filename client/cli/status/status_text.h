/* The text of `gpuvalet status`: a table of devices, the waitlist, recent refusals and notes, fitted to the terminal.
 */
#pragma once

#include "proto/gpuvalet.pb-c.h"

#include <stdbool.h>

/* Without `all`, a long waitlist is summarised. */
void print_status(const Wire__Status *status, bool all);
