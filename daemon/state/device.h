/* Carries out the policy's actions on a device. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/host/holders/holders.h"

/* Makes it if need be; NULL when out of memory. */
struct station *station_get(struct server *server, unsigned slot);
void station_free(struct station *station);
void station_save(struct station *station);

static inline struct station *station_of(const struct server *server, const struct policy_device *device)
{
    return server->stations[device_slot(&server->policy, device)];
}

static inline struct gpu_slot *station_gpu(const struct station *station)
{
    return &station->server->slots[gpu_slot_of(device_slot(&station->server->policy, station->device))];
}

/* Of its whole GPU. */
uint64_t station_vram_bytes(const struct station *station);

/* NULL when the driver has no such device now. */
const struct partition *station_partition(const struct server *server, unsigned slot);

/* Says where the device is, with no suspect. False when the driver has no such device now. */
bool station_locate(const struct server *server, unsigned slot, struct holder_search *search);

/* scan.c */
void station_scan(struct station *station);
void station_scan_soon(struct station *station);
void station_on_rescan(evutil_socket_t fd, short what, void *argument);

/* Blocks. Waits up to `settle_ms` for what the kernel is still tearing down. */
int holders_find_settled(const struct holder_search *search, uint64_t settle_ms, struct holders *holders,
                         struct error *error);
void holders_explain(const struct holders *holders, struct error *reason);

/* cleaning.c */
struct clean_result {
    bool cleaned;
    uint64_t mark;
    unsigned residents;
    bool scrub_unsupported;
    char clean_failure[REASON_SIZE / 2];
};
void station_clean(struct station *station);
void station_clean_slice(struct station *station);
void station_resume_cleans(const struct station *station); /* those of its GPU that have waited */
void station_note_clean(struct station *station, const struct clean_result *result);
const char *station_why_not_cleaned(const struct station *station);

/* Blocks until a reset that spoilt that try is over, if another try is called for. */
bool clean_is_worth_repeating(const struct station *station, const struct holder_search *search, int result, int tries);

/* These block. The first only cleans, and counts no residents. */
int clean_among_tenants(const struct station *station, const struct holder_search *search, struct error *error);
int clean_now(const struct station *station, const struct holder_search *search, struct clean_result *result,
              struct error *error);

/* isolating.c */
void station_isolate(struct station *station);

/* Blocks. Returns 1 when it changed the value. */
int isolate_now(const struct server *server, const struct holder_search *search, enum isolation_wish wish,
                struct error *error);
