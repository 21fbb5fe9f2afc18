/* What is stored of devices, leases and sessions, so that they outlive the daemon. */
#pragma once

#include "daemon/daemon.h"

struct station;
struct tenancy;
struct session;

int record_station(struct station *station);
int record_tenancy(struct tenancy *tenancy);
int record_session(struct server *server, struct session *session);
void record_drop(struct server *server, unsigned *record);

/* records_load.c. Fills in slots, stations, tenancies and sessions; the policy has not heard of them yet. */
int records_load(struct server *server, struct error *error);

/* Once the devices are listed: gives the policy its leases back, and the gate exactly their rights. */
int records_resume(struct server *server, struct error *error);

/* Before the leases are resumed: some of the state, or all, is gone. */
void records_note_loss(struct server *server);
