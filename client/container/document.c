#include "client/container/document.h"

#include "client/output/output.h"

#include <errno.h>
#include <fcntl.h>
#include <json-c/json_tokener.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DOCUMENT_BYTES_MAX = 64 << 20
};

static int read_all(int fd, char **text, size_t *size)
{
    FILE *collected = must(open_memstream(text, size));
    char chunk[16384];
    ssize_t got;
    size_t total = 0;

    while ((got = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)))) > 0 && total <= DOCUMENT_BYTES_MAX)
        total += fwrite(chunk, 1, (size_t)got, collected);
    int r = got < 0 ? -errno : 0;
    must(fclose(collected) == 0 ? *text : NULL);
    return total > DOCUMENT_BYTES_MAX ? -EFBIG : r;
}

static json_object *parse(const char *text, size_t size, const char *what, const char **problem)
{
    json_tokener *tokener = must(json_tokener_new());

    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *document = json_tokener_parse_ex(tokener, text, (int)size + 1);
    enum json_tokener_error error = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);
    if (json_object_is_type(document, json_type_object) && end >= size)
        return document;
    json_object_put(document);
    if (error == json_tokener_success)
        *problem = format("%s is not one JSON object", what);
    else
        *problem = format("%s is not JSON: %s at byte %zu", what, json_tokener_error_desc(error), end);
    return NULL;
}

json_object *document_read(int fd, const char *what, const char **problem)
{
    char *text = NULL;
    size_t size = 0;
    int r = read_all(fd, &text, &size);
    json_object *document = r < 0 ? NULL : parse(text, size, what, problem);

    if (r < 0)
        *problem = format("cannot read %s: %s", what, strerror(-r));
    free(text);
    return document;
}

json_object *document_load(const char *path, const char **problem)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        *problem = format("cannot read %s: %m", path);
        return NULL;
    }
    json_object *document = document_read(fd, path, problem);
    close(fd);
    return document;
}

int document_replace(const char *path, json_object *document)
{
    const char *text = must((void *)json_object_to_json_string_ext(document, JSON_C_TO_STRING_NOSLASHESCAPE));
    char *draft = must(strdup(format("%s.XXXXXX", path)));
    struct stat old;
    int fd = stat(path, &old) < 0 ? -1 : mkostemp(draft, O_CLOEXEC);
    int r = 0;

    if (fd < 0 || dprintf(fd, "%s\n", text) < 0 || (geteuid() == 0 && fchown(fd, old.st_uid, old.st_gid) < 0) ||
        fchmod(fd, old.st_mode & ACCESSPERMS) < 0 || rename(draft, path) < 0)
        r = -errno;
    if (fd >= 0 && r < 0)
        unlink(draft);
    if (fd >= 0)
        close(fd);
    free(draft);
    return r;
}

json_object *member(json_object *parent, const char *key, json_type type)
{
    json_object *value = NULL;

    return json_object_object_get_ex(parent, key, &value) && json_object_is_type(value, type) ? value : NULL;
}

const char *member_text(json_object *parent, const char *key)
{
    return json_object_get_string(member(parent, key, json_type_string));
}

int64_t member_number(json_object *parent, const char *key, int64_t absent)
{
    json_object *number = member(parent, key, json_type_int);

    return number ? json_object_get_int64(number) : absent;
}

size_t list_length(json_object *list)
{
    return list ? json_object_array_length(list) : 0;
}

const char *list_text(json_object *list, size_t index)
{
    json_object *item = json_object_array_get_idx(list, index);

    return json_object_is_type(item, json_type_string) ? json_object_get_string(item) : "";
}
