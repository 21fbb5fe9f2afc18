/* An NSS module that stands in for a directory server. It answers from the files passwd and group in the folder
 * $TEST_DIRECTORY, is down while that folder has a file named down, and is silent while somebody locks the folder. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <nss.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

NSS_DECLARE_MODULE_FUNCTIONS(directory)

static FILE *open_table(const char *name)
{
    const char *path = getenv("TEST_DIRECTORY");
    int folder = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (folder < 0)
        return NULL;
    flock(folder, LOCK_SH);
    int table = faccessat(folder, "down", F_OK, 0) == 0 ? -1 : openat(folder, name, O_RDONLY | O_CLOEXEC);
    close(folder);
    return table < 0 ? NULL : fdopen(table, "r");
}

/* Like the real ones, it gives ENOENT both for a name that is missing and for a server that is down. */
static enum nss_status finish(FILE *table, bool found, int *error)
{
    enum nss_status status = found ? NSS_STATUS_SUCCESS : table ? NSS_STATUS_NOTFOUND : NSS_STATUS_UNAVAIL;

    if (table)
        (void)fclose(table);
    *error = found ? 0 : ENOENT;
    return status;
}

static enum nss_status find_user(const char *name, uid_t uid, struct passwd *user, char *buffer, size_t size,
                                 int *error)
{
    FILE *table = open_table("passwd");
    struct passwd *read = NULL;

    while (table && fgetpwent_r(table, user, buffer, size, &read) == 0)
        if (name ? strcmp(user->pw_name, name) == 0 : user->pw_uid == uid)
            break;
    return finish(table, read, error);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the C library looks for these names
enum nss_status _nss_directory_getpwnam_r(const char *name, struct passwd *user, char *buffer, size_t size, int *error)
{
    return find_user(name, 0, user, buffer, size, error);
}

enum nss_status _nss_directory_getpwuid_r(uid_t uid, struct passwd *user, char *buffer, size_t size, int *error)
{
    return find_user(NULL, uid, user, buffer, size, error);
}

enum nss_status _nss_directory_getgrnam_r(const char *name, struct group *group, char *buffer, size_t size, int *error)
{
    FILE *table = open_table("group");
    struct group *read = NULL;

    while (table && fgetgrent_r(table, group, buffer, size, &read) == 0)
        if (strcmp(group->gr_name, name) == 0)
            break;
    return finish(table, read, error);
}

enum nss_status _nss_directory_initgroups_dyn(const char *user, gid_t primary, long *count, long *room, gid_t **groups,
                                              long limit, int *error)
{
    FILE *table = open_table("group");

    (void)primary, (void)limit;
    for (const struct group *group; table && (group = fgetgrent(table));)
        for (char **member = group->gr_mem; *member; member++)
            if (strcmp(*member, user) == 0 && *count < *room)
                (*groups)[(*count)++] = group->gr_gid;
    return finish(table, table, error);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
