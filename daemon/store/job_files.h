/* Detached jobs on disk, in the folder jobs/ beside the history. Only root can enter it. Each job has a record, named
 * by its id, and until it has finished one more file, with all that it takes to start it. The launcher renames that
 * file before it does anything else, so no job starts twice. These wait for the disk, and give a negative errno on
 * failure. */
#pragma once

#include "daemon/store/state.pb-c.h"

#include <stddef.h>
#include <stdint.h>

#define JOBS_FOLDER "jobs"

#define JOB_RECORD ""          /* a Job */
#define JOB_WAITING ".waiting" /* a Launch */
#define JOB_STARTED ".started" /* the same, once the launcher has taken it */

enum {
    JOB_RECORD_MAX = 16384
};

/* The launcher's exit statuses, for what goes wrong before there is a log to say so in. */
enum launch_failure {
    LAUNCH_NO_FILE = 100,
    LAUNCH_NO_ACCOUNT,
    LAUNCH_LOST_GROUP,
    LAUNCH_NO_LIMITS,
    LAUNCH_NO_LOG,
    LAUNCH_NO_DIRECTORY,
};

struct job_file_name {
    char text[40];
};

struct job_file_name job_file_name(uint64_t id, const char *suffix);

/* Returns a descriptor for the folder, which it makes if need be. */
int job_folder_open(const char *history_directory);

/* Replaces the file whole, and syncs it. */
int job_file_write(int folder, uint64_t id, const char *suffix, const void *bytes, size_t size);

/* Free the message with protobuf_c_message_free_unpacked. -EBADMSG if the file is damaged. */
int job_file_read(int folder, uint64_t id, const char *suffix, const ProtobufCMessageDescriptor *descriptor,
                  void **message);

/* -ENOENT unless the job was waiting. */
int job_file_mark_started(int folder, uint64_t id);

/* For a job whose command has not begun, and cannot until it is marked as started again. -ENOENT if it is waiting. */
int job_file_mark_waiting(int folder, uint64_t id);
