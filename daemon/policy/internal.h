/* Shared by the policy's own files. */
#pragma once

#include "daemon/policy/policy.h"

/* actions.c */
void lease_due(struct policy *policy, struct policy_lease *lease, enum action_kind kind);
void lease_operate(struct policy *policy, struct policy_lease *lease, enum action_kind kind);
void device_due(struct policy *policy, struct policy_device *device, enum action_kind kind);

/* words.c */
void words_set(char *text, size_t size, const char *from);
void words_append(char *text, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));
bool refuse(struct refusal *refusal, enum refusal_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* fit.c: which devices would serve a request. */
enum outlook {
    OUTLOOK_GOOD,
    OUTLOOK_STALLED,  /* not until an admin acts */
    OUTLOOK_HOPELESS, /* not under this configuration */
};
bool device_can_begin_jobs(const struct policy_device *device, struct refusal *refusal);
bool device_has_vram(const struct policy_device *device, uint64_t bytes);
unsigned request_size(const struct request *request);
enum outlook request_outlook(const struct policy *policy, const struct request *request, struct refusal *refusal);
struct device_set request_suitable(const struct policy *policy, const struct request *request,
                                   const struct device_set *among);
bool request_pick(const struct policy *policy, const struct request *request, const struct device_set *suitable,
                  struct device_set *picked);

/* line.c */
bool waitlist_join(struct policy *policy, struct policy_lease *lease, bool at_front);
void waitlist_leave(struct policy *policy, struct policy_lease *lease);
void waitlist_schedule(struct policy *policy);
void waitlist_review(struct policy *policy);
bool waitlist_wants(const struct policy *policy, const struct policy_lease *lease);
bool tenant_is_blocked(const struct policy *policy, const struct request *request, struct refusal *refusal);

/* These are for texts that the request's tenant will read. */
const char *name_told_to(const struct request *request, const struct tenant *tenant);
const char *reason_told_to(const struct request *request, const char *reason);
void refuse_as_busy(struct policy *policy, struct policy_lease *lease);

/* lease.c */
void lease_admit(struct policy *policy, struct policy_lease *lease, const struct device_set *devices);
void lease_refuse(struct policy *policy, struct policy_lease *lease, const struct refusal *refusal);
void lease_open(struct policy *policy, struct policy_lease *lease);
bool lease_operation_done(struct policy *policy, struct policy_lease *lease);
void lease_fail(struct policy *policy, struct policy_lease *lease, const char *failure);

/* reservation.c */
enum nesting {
    NESTING_NONE,
    NESTING_FITS,
    NESTING_REFUSED
};
enum nesting reservation_nest(const struct policy *policy, struct policy_lease *lease, struct device_set *devices,
                              struct refusal *refusal);
void reservation_inner_changed(struct policy *policy, const struct policy_lease *inner);
void reservations_reconsider(struct policy *policy);
uint64_t reservation_deadline(const struct policy *policy, const struct policy_lease *lease);
void reservation_timer(struct policy *policy, struct policy_lease *lease);

/* sharing.c */
bool lease_shares(const struct policy_lease *lease, unsigned slot);
bool device_is_shared(const struct policy_device *device);

/* Its user has all the brokered leases that one may have on that device. */
bool sharing_has_enough(const struct policy *policy, const struct request *request, unsigned slot);

/* Why a shared request cannot join the leases on that device, or NULL. */
const char *sharing_obstacle(const struct policy *policy, const struct request *request, unsigned slot);
struct device_set sharing_joinable(const struct policy *policy, const struct request *request,
                                   const struct device_set *among);

/* Without `free`, only devices that its tenant already has. */
bool sharing_pick(const struct policy *policy, const struct request *request, const struct device_set *joinable,
                  const struct device_set *free, struct device_set *picked);
void device_take_lease(struct policy *policy, struct policy_device *device, struct policy_lease *lease);
void device_lose_lease(struct policy *policy, struct policy_device *device, const struct policy_lease *lease);
void device_end_leases(struct policy *policy, struct policy_device *device, enum end_cause cause, const char *reason);
void sharing_stop(struct policy *policy, struct policy_device *device, const char *cause);
void sharing_review(struct policy *policy, struct policy_device *device);

/* slices.c */
void slices_begin(struct policy *policy, struct policy_device *device);
void slices_lease_began(struct policy *policy, struct policy_lease *lease);
void slices_lease_ends(struct policy *policy, const struct policy_lease *lease);
void slices_advance(struct policy *policy, struct policy_device *device);
uint64_t slices_deadline(const struct policy_device *device);
void slices_timer(struct policy *policy, struct policy_device *device);

/* power.c */
bool power_is_free(const struct policy *policy, unsigned slot);
bool power_available(const struct policy *policy, const struct request *request, const struct device_set *devices,
                     struct refusal *refusal);
void power_claim(struct policy *policy, struct policy_lease *lease, int level);
void power_lock_start(struct policy *policy, struct policy_lease *lease);
void power_release(struct policy *policy, struct policy_lease *lease, bool restored);

/* handover.c */
void device_enter(struct policy *policy, struct policy_device *device, enum device_step step, const char *reason);
void device_review_scrub(struct policy_device *device);
void device_start_handover(struct policy *policy, struct policy_device *device);
bool device_is_free(const struct policy_device *device);
bool device_is_nearly_free(const struct policy_device *device);

/* tally.c */
void histogram_step(struct policy_device *device, enum device_step next, uint64_t now);

/* shared_memory.c */
bool device_suits_memory(const struct policy *policy, const struct request *request, unsigned slot,
                         struct refusal *refusal);

/* vram.c */
void vram_note_tenant(struct policy_device *device, uint64_t tenant_id); /* before it becomes last_tenant */

/* neighbours.c: other tenants' partitions keep the request off this one. Without `now`, beyond their hand-overs. */
bool handles_bar(const struct policy *policy, unsigned slot, const struct request *request, bool now);

/* isolation.c */
void isolation_settle(struct policy *policy, struct policy_device *device);
