/* A digest stands in for a numbered file when only later times are asked for. It has the grants and ends whose other
 * half is in another file, and the times of the first record and of each boot's last. */
#pragma once

#include "daemon/store/history_files.h"

/* Does nothing where the file has a sound digest already. */
int history_digest_make(int directory, uint64_t number);

/* Opens the digest where all of the file is from before `from_at`, and else the file. */
int history_open_from(int directory, uint64_t number, uint64_t from_at, struct history_file *file);
