/* Brings the gate, the device nodes and the policy into line with the machine and the configuration. The first
 * refresh starts the daemon. */
#pragma once

#include "daemon/daemon.h"

/* An instance is a device's number times this, plus how many partitions it has. */
enum {
    PARTITION_COUNTS = 2 * PARTITION_MAX
};

/* What a refresh found. */
struct findings {
    uint64_t topology_generation;
    bool kfd_locked;
    struct gpu_findings {
        bool display;
        bool unused; /* since boot */
        uint64_t instance;
        uint64_t exempt_opens[PARTITION_MAX];
    } gpus[GPU_MAX];
    struct machine machine; /* last, as most of it stays untouched */
};

void refresh_start(struct server *server);
void refresh_reload(struct server *server);
void refresh_exemptions(struct server *server);

/* Blocks. KFD's topology has changed since the last refresh, as at a partition switch, which sends no uevent; or
 * KFD was locked and no longer is. */
bool refresh_is_stale(const struct server *server);

/* arming.c. The first blocks; the second then takes up the gate in the daemon. */
int arming_attach(bool *was_attached, struct error *error);
int arming_adopt(struct server *server, struct error *error);
int arming_disarm(struct error *error);

/* These block. */
int arming_cover(const struct server *server, const struct config *config, struct findings *findings,
                 struct error *error);

/* inventory.c */
int inventory_apply(struct server *server, const struct findings *findings, struct error *error);
const struct gpu_slot *slot_by_address(const struct server *server, const char *pci);

/* services.c: gives each Service= its standing lease, and ends those no longer configured. */
void services_reconcile(struct server *server);
bool services_await_driver(const struct server *server); /* udev loads it while we start */
uint64_t service_tenant_id(const char *device);
