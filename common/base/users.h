/* Users and groups as the host's own files have them. Unlike NSS, these never wait for a server. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

enum {
    USER_NAME_SIZE = 96
};

bool local_user_name(uid_t uid, char name[USER_NAME_SIZE]);
bool local_id_of(const char *name, bool group, uint32_t *id);
bool local_groups_include(const gid_t *groups, size_t count);

/* Differs from its last result once /etc/passwd or /etc/group has been changed. */
uint64_t local_files_stamp(void);

/* A decimal uid or gid, and nothing else. */
bool id_parse(const char *text, uint32_t *id);

struct subordinate_range {
    char owner[USER_NAME_SIZE]; /* a name or a uid */
    uid_t first;
};

/* The first range that has the uid, in a file of the form of subuid(5). */
bool subordinate_range_find(FILE *file, uid_t uid, struct subordinate_range *range);
