#include "client/lib/lease/request.h"

#include <errno.h>
#include <stdbool.h>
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

int power_level_to_wire(enum gpuvalet_power level, Wire__PowerLevel *wire)
{
    static const Wire__PowerLevel levels[] = {
        [GPUVALET_POWER_NONE] = WIRE__POWER_LEVEL__POWER_NONE,
        [GPUVALET_POWER_STANDARD] = WIRE__POWER_LEVEL__POWER_STANDARD,
        [GPUVALET_POWER_MIN_SCLK] = WIRE__POWER_LEVEL__POWER_MIN_SCLK,
        [GPUVALET_POWER_MIN_MCLK] = WIRE__POWER_LEVEL__POWER_MIN_MCLK,
        [GPUVALET_POWER_PEAK] = WIRE__POWER_LEVEL__POWER_PEAK,
    };

    if ((size_t)level >= sizeof(levels) / sizeof(levels[0]))
        return client_fail(-EINVAL, "%d is no power level; use one of enum gpuvalet_power", (int)level);
    *wire = levels[level];
    return 0;
}

int gpuvalet_request_new(struct gpuvalet_request **request)
{
    *request = malloc(sizeof(**request));
    if (!*request)
        return client_fail_memory();
    wire__acquire__init(&(*request)->acquire);
    return 0;
}

void gpuvalet_request_set_count(struct gpuvalet_request *request, uint32_t count)
{
    request->acquire.has_count = true;
    request->acquire.count = count;
}

int gpuvalet_request_set_gpus(struct gpuvalet_request *request, const char *names)
{
    char **split = NULL;
    size_t count = 0;

    int r = names ? gpu_names_add(&split, &count, names) : 0;
    if (r < 0) {
        gpu_names_free(split, count);
        return r;
    }
    gpu_names_free(request->acquire.gpus, request->acquire.n_gpus);
    request->acquire.gpus = split;
    request->acquire.n_gpus = count;
    return 0;
}

void gpuvalet_request_set_min_vram(struct gpuvalet_request *request, uint64_t bytes)
{
    request->acquire.has_min_vram_bytes = true;
    request->acquire.min_vram_bytes = bytes;
}

void gpuvalet_request_set_wait(struct gpuvalet_request *request, uint64_t milliseconds)
{
    request->acquire.has_wait_ms = milliseconds != GPUVALET_FOREVER;
    request->acquire.wait_ms = milliseconds;
}

void gpuvalet_request_set_duration(struct gpuvalet_request *request, uint64_t milliseconds)
{
    request->acquire.has_duration_ms = true;
    request->acquire.duration_ms = milliseconds;
}

int gpuvalet_request_set_power(struct gpuvalet_request *request, enum gpuvalet_power level)
{
    int r = power_level_to_wire(level, &request->acquire.power);

    if (r == 0)
        request->acquire.has_power = level != GPUVALET_POWER_NONE;
    return r;
}

void gpuvalet_request_set_shared(struct gpuvalet_request *request, int shared)
{
    request->acquire.has_shared = request->acquire.shared = shared != 0;
}

int gpuvalet_request_set_note(struct gpuvalet_request *request, const char *note)
{
    char *copy = note ? strdup(note) : NULL;

    if (note && !copy)
        return client_fail_memory();
    free(request->acquire.note);
    request->acquire.note = copy;
    return 0;
}

void gpuvalet_request_free(struct gpuvalet_request *request)
{
    if (!request)
        return;
    gpu_names_free(request->acquire.gpus, request->acquire.n_gpus);
    free(request->acquire.note);
    free(request);
}
