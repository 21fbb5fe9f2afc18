#include "daemon/config/cgroup_path.h"

#include "common/base/scope.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#define PROC_PREFIX "0::" /* as /proc/PID/cgroup shows it */

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool config_is_cgroup_path(const char *text)
{
    return text[0] == '/' || starts_with(text, PROC_PREFIX "/") ||
           (starts_with(text, "lxc.payload.") && !config_unit_suffix(text));
}

/* Skips the next name, with the slashes before it, if it is that one. */
static bool skip_name(const char **rest, const char *name)
{
    const char *next = *rest + strspn(*rest, "/");
    bool found = strcspn(next, "/") == strlen(name) && starts_with(next, name);

    *rest = found ? next + strlen(name) : *rest;
    return found;
}

static const char *without_prefix(const char *text)
{
    const char *rest = text;

    if (starts_with(text, PROC_PREFIX))
        return text + strlen(PROC_PREFIX);
    if (!skip_name(&rest, "sys") || !skip_name(&rest, "fs") || !skip_name(&rest, "cgroup"))
        return text;
    skip_name(&rest, "unified");
    return rest;
}

int config_cgroup_path(const char *text, char path[UNIT_NAME_SIZE], struct error *error)
{
    const char *rest = without_prefix(text);
    int depth = 0;

    for (const char *next = text; *next; next++)
        if (!isascii(*next) || !isgraph(*next) || strchr(",\"'*?", *next))
            return error_set(error, -EINVAL,
                             "\"%s\" is not the path of one cgroup; write it as /lxc.payload.box, with no space, quote "
                             "or wildcard",
                             text);
    path[0] = '\0';
    for (size_t length; (length = strcspn(rest += strspn(rest, "/"), "/")) > 0; rest += length) {
        if (length <= 2 && strspn(rest, ".") == length)
            return error_set(error, -EINVAL, "the cgroup \"%s\" has . or .. in its path; write it without", text);
        if (fnmatch("/user.slice/*/user@*.service", path, 0) == 0)
            return error_set(error, -EINVAL,
                             "the cgroup \"%s\" is below a user's own systemd, so that user could put any process in "
                             "it; let root start the container, or use `gpuvalet reserve`",
                             text);
        if (++depth > CGROUP_PATH_DEPTH_MAX || strlen(path) + 1 + length >= UNIT_NAME_SIZE)
            return error_set(error, -EINVAL,
                             "the cgroup \"%s\" has too long a path; the most is %d levels and %d characters", text,
                             CGROUP_PATH_DEPTH_MAX, UNIT_NAME_SIZE - 1);
        text_append(path, UNIT_NAME_SIZE, "/%.*s", (int)length, rest);
    }
    if (depth == 0)
        return error_set(error, -EINVAL,
                         "the cgroup \"%s\" holds every process; name one below it, or give the GPU Mode=open", text);
    return 0;
}
