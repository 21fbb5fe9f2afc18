#include "client/slurm/conf.h"

#include "client/ipc/error.h"
#include "client/output/output.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

enum {
    INCLUDES_MAX = 1000,
    LIST_MAX = 1 << 18
};

void strings_add(struct strings *strings, const char *text)
{
    strings->items = must(reallocarray(strings->items, strings->count + 1, sizeof(*strings->items)));
    strings->items[strings->count++] = text;
}

bool strings_have(const struct strings *strings, const char *text)
{
    for (size_t i = 0; i < strings->count; i++)
        if (strcmp(strings->items[i], text) == 0)
            return true;
    return false;
}

void strings_free(struct strings *strings)
{
    free(strings->items);
    *strings = (struct strings){0};
}

const char *path_beside(const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');

    return name[0] == '/' || !slash ? name : format("%.*s/%s", (int)(slash - path), path, name);
}

/* Drops the comment and the escapes. Returns whether the line goes on in the next. */
static bool strip(char *line)
{
    char *kept = line;
    bool continued = false;

    for (const char *at = line; *at && *at != '#' && !continued; at++) {
        if (*at == '\\') {
            at++;
            char next = at[strspn(at, SPACE)];
            continued = !next || (next == '#' && *at != '#');
        }
        if (!continued)
            *kept++ = *at;
    }
    *kept = '\0';
    return continued;
}

static int read_lines(const char *path, struct strings *lines)
{
    FILE *file = fopen(path, "re");
    const char *begun = "";
    char *line = NULL;
    size_t size = 0;

    if (!file)
        return client_fail(-ENOTSUP, "cannot read %s: %s", path, strerror(errno));
    while (getline(&line, &size, file) >= 0) {
        bool continued = strip(line);

        begun = format("%s%s", begun, line);
        if (!continued) {
            strings_add(lines, begun + strspn(begun, SPACE));
            begun = "";
        }
    }
    int r = ferror(file) ? client_fail(-ENOTSUP, "cannot read %s: %s", path, strerror(errno)) : 0;
    strings_add(lines, begun + strspn(begun, SPACE));
    free(line);
    (void)fclose(file);
    return r;
}

/* The file that an Include line names, or NULL. */
static const char *included_by(const char *line)
{
    static const char word[] = "include";

    if (strncasecmp(line, word, strlen(word)) != 0 || !isspace((unsigned char)line[strlen(word)]))
        return NULL;
    line += strlen(word);
    line += strspn(line, SPACE);

    const char *name = format("%.*s", (int)strcspn(line, SPACE), line);
    const char *mark = strstr(name, "%c");
    const char *cluster = getenv("SLURM_CLUSTER_NAME");
    return mark && cluster ? format("%.*s%s%s", (int)(mark - name), name, cluster, mark + strlen("%c")) : name;
}

/* Puts the file's lines on a stack, the first on top, each above the file's path. */
static int push_file(struct strings *stack, const char *path)
{
    struct strings lines = {0};
    int r = read_lines(path, &lines);

    while (lines.count > 0) {
        strings_add(stack, path);
        strings_add(stack, lines.items[--lines.count]);
    }
    strings_free(&lines);
    return r;
}

int slurm_conf_read(const char *path, struct strings *lines)
{
    struct strings stack = {0};
    int r = push_file(&stack, path);

    for (int includes = 0; r == 0 && stack.count > 0;) {
        const char *line = stack.items[--stack.count];
        const char *source = stack.items[--stack.count];
        const char *included = included_by(line);

        if (!included)
            strings_add(lines, line);
        else if (++includes > INCLUDES_MAX)
            r = client_fail(-ENOTSUP, "the Include lines of %s never end; see that no file includes itself", path);
        else
            r = push_file(&stack, path_beside(source, included));
    }
    strings_free(&stack);
    return r;
}

static size_t key_length(const char *at)
{
    return strcspn(at, "=" SPACE);
}

bool slurm_conf_begins(const char *line, const char *key)
{
    return key_length(line) == strlen(key) && strncasecmp(line, key, strlen(key)) == 0;
}

const char *slurm_conf_value(const char *line, const char *key)
{
    const char *found = NULL;

    for (const char *at = line; *at; at += strspn(at, SPACE)) {
        bool wanted = slurm_conf_begins(at, key);

        at += key_length(at);
        at += strspn(at, SPACE);
        if (*at != '=')
            break;
        at += 1 + strspn(at + 1, SPACE);

        bool quoted = *at == '"' && strchr(at + 1, '"');
        size_t length = quoted ? strcspn(++at, "\"") : strcspn(at, SPACE);
        if (wanted)
            found = format("%.*s", (int)length, at);
        at += length + quoted;
    }
    return found;
}

/* Adds the name once for each number in its last brackets. A range keeps the width of its first number. */
static bool expand_last_brackets(const char *name, struct strings *names)
{
    const char *open = strrchr(name, '[');
    const char *close = strchr(open, ']');

    for (const char *at = open; close && at < close;) {
        const char *digits = at + 1;
        char *end;
        unsigned long first = strtoul(digits, &end, 10);
        int width = (int)(end - digits);
        unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

        if (!isdigit((unsigned char)*digits) || (*end != ',' && end != close) || last < first ||
            last - first >= LIST_MAX || names->count + (last - first) >= LIST_MAX)
            return false;
        for (unsigned long step = 0; step <= last - first; step++)
            strings_add(names, format("%.*s%0*lu%s", (int)(open - name), name, width, first + step, close + 1));
        at = end;
    }
    return close != NULL;
}

static bool expand_name(const char *name, struct strings *names)
{
    struct strings stack = {0};
    struct strings expanded = {0};
    bool valid = true;

    strings_add(&stack, name);
    while (valid && stack.count > 0) {
        name = stack.items[--stack.count];
        if (strchr(name, '['))
            valid = expand_last_brackets(name, &expanded) && names->count + expanded.count <= LIST_MAX;
        else
            strings_add(names, name);
        while (expanded.count > 0)
            strings_add(&stack, expanded.items[--expanded.count]);
    }
    strings_free(&expanded);
    strings_free(&stack);
    return valid;
}

int slurm_list_expand(const char *list, struct strings *names)
{
    for (const char *at = list; *at; at += *at == ',') {
        const char *start = at;

        for (bool inside = false; *at && (inside || *at != ','); at++)
            inside = *at == '[' || (inside && *at != ']');
        if (at > start && !expand_name(format("%.*s", (int)(at - start), start), names))
            return client_fail(-ENOTSUP, "Slurm's configuration has '%s' where a list such as name[0-3,7] belongs",
                               list);
    }
    return 0;
}

int slurm_list_has(const char *list, const char *name)
{
    struct strings names = {0};
    int r = slurm_list_expand(list, &names);

    if (r == 0)
        r = strings_have(&names, name);
    strings_free(&names);
    return r;
}
