/* What tenants are told of bookings: their own, and those that their leases run into. */
#pragma once

#include "daemon/engine/core/engine.h"

/* A booking has begun or cannot begin yet, or a lease has begun that a booking cuts short. */
void booking_tell(struct lease *lease);

void booking_tell_time_back(struct lease *lease);
