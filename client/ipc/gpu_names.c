#include "client/ipc/gpu_names.h"

#include "client/ipc/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int add_name(char ***names, size_t *count, const char *name, size_t length)
{
    char **grown = reallocarray(*names, *count + 1, sizeof(*grown));

    if (!grown)
        return client_fail_memory();
    *names = grown;
    grown[*count] = strndup(name, length);
    if (!grown[*count])
        return client_fail_memory();
    ++*count;
    return 0;
}

int gpu_names_add(char ***names, size_t *count, const char *list)
{
    for (const char *name = list;; name++) {
        name += strspn(name, " ");
        size_t span = strcspn(name, ",");
        size_t length = span;

        while (length > 0 && name[length - 1] == ' ')
            length--;
        if (length == 0)
            return client_fail(-EINVAL, "the GPU list '%s' has an empty name; write it like 1, 0,1 or 0-3", list);
        int r = add_name(names, count, name, length);
        name += span;
        if (r < 0 || !*name)
            return r;
    }
}

void gpu_names_free(char **names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(names[i]);
    free(names);
}
