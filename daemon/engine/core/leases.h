/* What every part of the engine does with a lease: submitting it, storing it, watching its processes, and telling its
 * tenant something. */
#pragma once

#include "daemon/engine/core/engine.h"

/* Gives the lease an id and puts it to the policy. On false it has been refused, and freed. */
bool lease_submit(struct engine *engine, struct lease *lease, struct refusal *refusal);

/* Stores the lease, and sets its timer for the policy's next deadline. */
void lease_save(struct lease *lease);

/* The loop's timers stand still while the host is suspended, so after a resume this sets each lease's again. */
void leases_reset_timers(struct engine *engine);

/* Each watches the process in the watch's pidref, and ends the lease when that exits. */
void lease_watch_client(struct lease *lease);
void lease_watch_worker(struct lease *lease);

/* Makes that process the client of a lease that is yet to be submitted. False when it has exited. */
bool lease_watch_caller(struct engine *engine, struct lease *lease, pid_t pid, int pidfd);

/* A notice goes to the journal, and to the lease's clients or else its user's terminals and NotifyCommand=. */
void lease_notify(struct lease *lease, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The same, but NotifyCommand= always runs, with `event` as GPUVALET_EVENT: nobody may be reading a job's output. */
void lease_warn(struct lease *lease, const char *event, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Gives the history the command's status, as wait(2) has it. Only the first that is not negative counts. */
void lease_note_exit(struct lease *lease, int status);

/* The same with the status of a job's first process, if that has exited and the kernel still has the status. */
void lease_look_for_exit(struct lease *lease);

/* The process that has asked for the lease waits for it, and would leave the GPU unused if it were stopped. */
bool lease_is_stoppable(const struct lease *lease);

/* `only` is the name of one of the user's terminals in /dev/pts, or "" for all of them. */
void write_to_terminals(struct engine *engine, uid_t uid, const char *only, const char *text);
