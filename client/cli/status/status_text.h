/* The text of `gpuvalet status`: a table of devices, the waitlist, recent refusals and notes, fitted to the terminal.
 */
#pragma once

#include "proto/gpuvalet.pb-c.h"

void print_status(const Wire__Status *status);
