#include "client/lib/lease/request.h"

#include "client/ipc/gpu_names.h"
#include "common/base/command_line.h"
#include "common/base/gfx_target.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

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
    wire__behalf__init(&(*request)->external);
    wire__pod__init(&(*request)->pod);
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

void gpuvalet_request_set_until(struct gpuvalet_request *request, uint64_t at)
{
    request->acquire.has_ends_at = at != GPUVALET_FOREVER;
    request->acquire.ends_at = at;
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

void gpuvalet_request_set_shared_memory(struct gpuvalet_request *request, int shared_memory)
{
    request->acquire.has_shared_memory = request->acquire.shared_memory = shared_memory != 0;
}

static int set_text(char **field, const char *text)
{
    char *copy = text ? strdup(text) : NULL;

    if (text && !copy)
        return client_fail_memory();
    free(*field);
    *field = copy;
    return 0;
}

int gpuvalet_request_set_target(struct gpuvalet_request *request, const char *target)
{
    char name[GFX_TARGET_SIZE];
    struct error error;

    if (gfx_target_parse(target, name, &error) < 0)
        return client_fail(-EINVAL, "%s", error.text);
    return set_text(&request->acquire.target, target ? name : NULL);
}

int gpuvalet_request_set_note(struct gpuvalet_request *request, const char *note)
{
    return set_text(&request->acquire.note, note);
}

int gpuvalet_request_set_command(struct gpuvalet_request *request, const char *command)
{
    return set_text(&request->acquire.command, command ? command_line_cut(command, COMMAND_LINE_MAX).text : NULL);
}

int gpuvalet_request_set_key(struct gpuvalet_request *request, const char *key)
{
    int r = set_text(&request->external.key, key);

    request->acquire.behalf = request->external.key ? &request->external : NULL;
    return r;
}

int gpuvalet_request_set_batch_job(struct gpuvalet_request *request, uint32_t uid, const char *user, uint64_t cgroup_id)
{
    int r = set_text(&request->external.user, user);

    if (r < 0)
        return r;
    request->external.has_uid = request->external.has_cgroup = true;
    request->external.uid = uid;
    request->external.cgroup = cgroup_id;
    return 0;
}

int gpuvalet_request_set_container(struct gpuvalet_request *request, uint32_t pid, const char *pod)
{
    int r = set_text(&request->external.pod, pod);

    if (r < 0)
        return r;
    request->external.has_pid = true;
    request->external.pid = pid;
    return 0;
}

int gpuvalet_request_set_pod(struct gpuvalet_request *request, const char *kube_namespace, const char *name,
                             const char *uid, uint64_t cgroup_id)
{
    if (!kube_namespace || !name || !uid)
        return client_fail(-EINVAL, "a pod has a namespace, a name and a UID: give all three");

    int r = set_text(&request->pod.kube_namespace, kube_namespace);
    if (r == 0)
        r = set_text(&request->pod.name, name);
    if (r == 0)
        r = set_text(&request->pod.uid, uid);
    request->external.kubernetes = r == 0 ? &request->pod : NULL;
    request->external.has_cgroup = true;
    request->external.cgroup = cgroup_id;
    return r;
}

int gpuvalet_request_set_claim(struct gpuvalet_request *request, const char *claim_name)
{
    return set_text(&request->pod.claim, claim_name);
}

int gpuvalet_request_set_vm(struct gpuvalet_request *request, const char *name, uint32_t pid)
{
    int r = set_text(&request->external.vm, name);

    if (r < 0)
        return r;
    request->external.has_pid = true;
    request->external.pid = pid;
    return 0;
}

void gpuvalet_request_free(struct gpuvalet_request *request)
{
    if (!request)
        return;
    gpu_names_free(request->acquire.gpus, request->acquire.n_gpus);
    free(request->acquire.target);
    free(request->acquire.note);
    free(request->acquire.command);
    free(request->external.key);
    free(request->external.user);
    free(request->external.pod);
    free(request->external.vm);
    free(request->pod.kube_namespace);
    free(request->pod.name);
    free(request->pod.uid);
    free(request->pod.claim);
    free(request);
}
