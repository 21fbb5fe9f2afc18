#include "common/base/users.h"

#include "common/base/scope.h"
#include "common/base/text.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>

#define USERS_PATH "/etc/passwd"
#define GROUPS_PATH "/etc/group"

/* A line that begins with + or - stands for users of NIS, and reads as uid 0. */
static bool is_own_entry(const char *name)
{
    return name[0] != '+' && name[0] != '-';
}

bool local_user_name(uid_t uid, char name[USER_NAME_SIZE])
{
    AUTO_FCLOSE FILE *file = fopen(USERS_PATH, "re");

    for (const struct passwd *user; file && (user = fgetpwent(file));) {
        if (user->pw_uid == uid && is_own_entry(user->pw_name)) {
            text_format(name, USER_NAME_SIZE, "%s", user->pw_name);
            return true;
        }
    }
    return false;
}

bool local_id_of(const char *name, bool group, uint32_t *id)
{
    AUTO_FCLOSE FILE *file = is_own_entry(name) ? fopen(group ? GROUPS_PATH : USERS_PATH, "re") : NULL;

    while (file) {
        const struct group *as_group = group ? fgetgrent(file) : NULL;
        const struct passwd *as_user = group ? NULL : fgetpwent(file);
        if (!as_group && !as_user)
            break;
        if (strcmp(as_group ? as_group->gr_name : as_user->pw_name, name) == 0) {
            *id = as_group ? as_group->gr_gid : as_user->pw_uid;
            return true;
        }
    }
    return false;
}

bool local_groups_include(const gid_t *groups, size_t count)
{
    AUTO_FCLOSE FILE *file = fopen(GROUPS_PATH, "re");
    AUTO_FREE bool *seen = calloc(count + 1, sizeof(*seen));

    for (const struct group *group; file && seen && (group = fgetgrent(file));)
        for (size_t i = 0; i < count; i++)
            seen[i] |= groups[i] == group->gr_gid && is_own_entry(group->gr_name);
    return seen && !memchr(seen, false, count);
}

uint64_t local_files_stamp(void)
{
    static const char *const paths[] = {USERS_PATH, GROUPS_PATH};
    uint64_t stamp = 0;

    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct stat file;
        if (stat(paths[i], &file) == 0)
            stamp += (uint64_t)file.st_ctim.tv_sec * 1000000000 + (uint64_t)(file.st_ctim.tv_nsec + file.st_size);
    }
    return stamp;
}

static bool read_number(const char *text, int base, uint64_t *number)
{
    char *end;

    *number = strtoull(text, &end, base);
    return isdigit((unsigned char)text[0]) && !*end;
}

bool id_parse(const char *text, uint32_t *id)
{
    uint64_t number;

    if (!read_number(text, 10, &number) || number >= UINT32_MAX)
        return false;
    *id = (uint32_t)number;
    return true;
}

/* Numbers are read in any base, as newuidmap does. */
bool subordinate_range_find(FILE *file, uid_t uid, struct subordinate_range *range)
{
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    while (getline(&line, &size, file) > 0) {
        char *rest = line;
        const char *owner = strsep(&rest, ":");
        const char *first_text = strsep(&rest, ":");
        const char *count_text = strsep(&rest, ":\r\n");
        uint64_t first;
        uint64_t count;
        if (!count_text || !owner[0] || owner[0] == '#' ||
            !read_number(first_text + strspn(first_text, " \t"), 0, &first) ||
            !read_number(count_text + strspn(count_text, " \t"), 0, &count) || uid < first || uid - first >= count)
            continue;
        TEXT_FORMAT(range->owner, "%s", owner);
        range->first = (uid_t)first;
        return true;
    }
    return false;
}
