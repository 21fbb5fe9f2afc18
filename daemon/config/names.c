#include "daemon/config/names.h"

#include "common/base/scope.h"
#include "common/base/users.h"
#include "daemon/config/lines.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>

enum {
    NAME_SIZE = 256
};

static bool find_locally(const char *text, bool group, uint32_t *id)
{
    *id = 0;
    return strcasecmp(text, "root") == 0 || id_parse(text, id) || local_id_of(text, group, id);
}

const char *config_name_text(const struct config_names *names, size_t index)
{
    return names->texts + names->list[index].text_at;
}

int config_names_add(struct config_names *names, const char *text, bool group, uint32_t *index, struct error *error)
{
    struct config_name name = {.text_at = (uint16_t)names->bytes, .group = group};
    size_t size = strlen(text) + 1;

    if (size > NAME_SIZE)
        return error_set(error, -E2BIG, "the name is too long; the most is %d bytes", NAME_SIZE - 1);
    if (!text[0] || strpbrk(text, "\","))
        return error_set(error, -EINVAL, "'%s' is no name of a %s; write it as alice, \"gpu admins\" or 1001", text,
                         group ? "group" : "user");
    name.state = find_locally(text, group, &name.id) ? NAME_LOCAL : NAME_UNASKED;
    for (*index = 0; *index < names->count; ++*index) {
        const struct config_name *other = &names->list[*index];
        if (other->group == group && other->state == name.state &&
            (name.state == NAME_LOCAL ? other->id == name.id : strcmp(config_name_text(names, *index), text) == 0))
            return 0;
    }
    if (names->count == CONFIG_NAMES_MAX || size > sizeof(names->texts) - names->bytes)
        return error_set(error, -E2BIG,
                         "too many users and groups; the most is %d, of %d bytes together, so name a group in place of "
                         "many users",
                         CONFIG_NAMES_MAX, CONFIG_NAMES_BYTES);
    memcpy(names->texts + names->bytes, name.state == NAME_LOCAL && strcasecmp(text, "root") == 0 ? "root" : text,
           size);
    names->bytes += size;
    names->list[names->count++] = name;
    return 0;
}

bool config_name_has_id(const struct config_name *name)
{
    return name->state == NAME_LOCAL || name->state == NAME_FOUND || name->state == NAME_FOUND_EARLIER;
}

bool config_names_have(const struct config_names *names, enum name_state state)
{
    for (size_t i = 0; i < names->count; i++)
        if (names->list[i].state == state)
            return true;
    return false;
}

bool config_names_are_resolved(const struct config_names *names)
{
    for (size_t i = 0; i < names->count; i++)
        if (!config_name_has_id(&names->list[i]))
            return false;
    return true;
}

void config_names_inherit(struct config_names *names, const struct config_names *earlier)
{
    for (size_t i = 0; i < names->count; i++) {
        struct config_name *name = &names->list[i];
        for (size_t k = 0; name->state != NAME_LOCAL && k < earlier->count; k++) {
            const struct config_name *old = &earlier->list[k];
            if (old->group != name->group || strcmp(config_name_text(earlier, k), config_name_text(names, i)) != 0)
                continue;
            name->id = old->id;
            name->state = config_name_has_id(old) && old->state != NAME_LOCAL ? NAME_FOUND_EARLIER : NAME_UNASKED;
        }
    }
}

bool config_names_find_locally(struct config_names *names)
{
    bool found = false;

    for (size_t i = 0; i < names->count; i++) {
        struct config_name *name = &names->list[i];
        if (!config_name_has_id(name) && find_locally(config_name_text(names, i), name->group, &name->id)) {
            name->state = NAME_LOCAL;
            found = true;
        }
    }
    return found;
}

static enum name_state look_up(const char *text, bool group, uint32_t *id)
{
    errno = 0;
    const struct group *as_group = group ? getgrnam(text) : NULL;
    const struct passwd *as_user = group ? NULL : getpwnam(text);

    if (!as_group && !as_user)
        return errno == 0 || errno == ESRCH || errno == ENOENT ? NAME_MISSING : NAME_UNANSWERED;
    *id = as_group ? as_group->gr_gid : as_user->pw_uid;
    return NAME_FOUND;
}

struct config_name config_name_look_up(const struct config_names *names, size_t index)
{
    struct config_name name = names->list[index];
    const char *text = config_name_text(names, index);
    char lower[NAME_SIZE];

    TEXT_FORMAT(lower, "%s", text);
    for (char *letter = lower; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    name.state = (uint8_t)look_up(text, name.group, &name.id);
    if (name.state == NAME_MISSING && strcmp(lower, text) != 0)
        name.state = (uint8_t)look_up(lower, name.group, &name.id);
    return name;
}

bool config_name_complaint(const struct config_names *names, size_t index, struct error *complaint)
{
    const struct config_name *name = &names->list[index];
    const char *what = name->group ? "group" : "user";

    if (name->state == NAME_MISSING)
        error_set(complaint, -ENOENT,
                  "there is no %s \"%s\"; give a name that `getent %s` knows, in quotes of its own if it has a "
                  "space, or a numeric id",
                  what, config_name_text(names, index), name->group ? "group" : "passwd");
    else
        error_set(complaint, -EAGAIN, "the directory service has not answered for the %s \"%s\"", what,
                  config_name_text(names, index));
    return !config_name_has_id(name);
}

const char *config_unit_suffix(const char *name)
{
    static const char *const types[] = {".service", ".scope", ".slice", ".socket", ".target", ".timer"};
    const char *suffix = strrchr(name, '.');

    for (size_t i = 0; suffix && i < COUNT_OF(types); i++)
        if (strcasecmp(suffix, types[i]) == 0)
            return suffix;
    return NULL;
}

int config_list_next(char **list, char **name, struct error *error)
{
    char *start = *list + strspn(*list, CONFIG_LIST_SEPARATORS);
    bool quoted = *start == '"' || *start == '\'';
    char *end = quoted ? strchr(start + 1, *start) : start + strcspn(start, CONFIG_LIST_SEPARATORS);

    if (!end || (quoted && end[1] && !strchr(CONFIG_LIST_SEPARATORS, end[1])))
        return error_set(error, -EINVAL, "the quotes in %s do not enclose a name; write it as \"gpu admins\", alice",
                         start);
    *name = *start ? start + quoted : NULL;
    *list = *end ? end + 1 : end;
    *end = '\0';
    *name = *name ? config_trim(*name) : NULL;
    return 0;
}

/* A directory that is down must not decide it, or "domain users" would then admit the local group users. */
bool config_list_is_one_name(const char *text, bool group)
{
    char word[NAME_SIZE];
    uint32_t id;

    if (strpbrk(text, ",\"") || !strchr(text, ' '))
        return false;
    if (local_id_of(text, group, &id))
        return true;
    for (const char *next = text; *(next += strspn(next, " ")); next += strlen(word)) {
        TEXT_FORMAT(word, "%.*s", (int)strcspn(next, " "), next);
        if (!group && (config_unit_suffix(word) || word[0] == '/'))
            return false;
    }
    for (const char *next = text; *(next += strspn(next, " ")); next += strlen(word)) {
        TEXT_FORMAT(word, "%.*s", (int)strcspn(next, " "), next);
        if (!find_locally(word, group, &id))
            return true;
    }
    return false;
}

static int by_id_then_text(const void *first, const void *second, void *context)
{
    const struct config_names *names = context;
    const uint32_t indices[] = {*(const uint32_t *)first, *(const uint32_t *)second};
    uint64_t ids[2];

    for (size_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = config_name_has_id(&names->list[indices[i]]) ? names->list[indices[i]].id : UINT64_MAX;
    if (ids[0] != ids[1])
        return ids[0] < ids[1] ? -1 : 1;
    return strcmp(config_name_text(names, indices[0]), config_name_text(names, indices[1]));
}

void config_names_print(const struct config_names *names, const uint32_t *indices, size_t count, FILE *out)
{
    uint32_t sorted[CONFIG_LIST_MAX];

    memcpy(sorted, indices, count * sizeof(*sorted));
    qsort_r(sorted, count, sizeof(*sorted), by_id_then_text, (void *)names);
    for (size_t i = 0; i < count; i++) {
        const char *text = config_name_text(names, sorted[i]);
        const char *quote = strchr(text, ' ') || strchr("'#;", text[0]) ? "\"" : "";
        (void)fprintf(out, "%s%s%s%s", i ? " " : "", quote, text, quote);
    }
}
