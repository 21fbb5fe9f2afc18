#include "client/lib/list.h"

#include "client/ipc/availability.h"
#include "client/ipc/feed.h"
#include "client/ipc/words.h"
#include "common/base/escape.h"

#include <errno.h>
#include <stdlib.h>

struct gpuvalet_gpu {
    const Wire__Unit *device;
    char name[128];
    const char *unavailable, *pod;
};

struct gpuvalet_list {
    struct reply reply;
    size_t count;
    struct gpuvalet_gpu *gpus;
};

static void fill_gpu(struct arena *arena, const Wire__Unit *device, struct gpuvalet_gpu *gpu)
{
    struct device_trouble trouble;
    char escaped[2 * sizeof(trouble.text)];

    *gpu = (struct gpuvalet_gpu){.device = device};
    text_escape(gpu->name, sizeof(gpu->name), device->name ? device->name : "");
    if (device_is_unavailable(device, &trouble)) {
        text_escape(escaped, sizeof(escaped), trouble.text);
        gpu->unavailable = arena_copy_text(arena, escaped);
    }
    /* The daemon takes no name that would need escaping. */
    if (device->pod)
        gpu->pod = arena_printf(arena, "%s/%s", device->pod->kube_namespace, device->pod->name);
}

static int fill(struct gpuvalet_list *list)
{
    const Wire__Status *status = list->reply.message->status;
    list->gpus = arena_alloc(&list->reply.arena, status->n_gpus * sizeof(*list->gpus));
    if (!list->gpus)
        return client_fail_memory();
    list->count = status->n_gpus;
    for (size_t i = 0; i < list->count; i++)
        fill_gpu(&list->reply.arena, status->gpus[i], &list->gpus[i]);
    return list->reply.arena.exhausted ? client_fail_memory() : 0;
}

int list_from_status(struct reply *reply, struct gpuvalet_list **list)
{
    *list = calloc(1, sizeof(**list));
    if (!*list) {
        reply_free(reply);
        return client_fail_memory();
    }
    (*list)->reply = *reply;
    *reply = REPLY_INIT;

    int r = fill(*list);
    if (r < 0) {
        gpuvalet_list_free(*list);
        *list = NULL;
    }
    return r;
}

int gpuvalet_list_gpus(struct gpuvalet_list **list)
{
    struct reply reply = REPLY_INIT;
    int r = status_ask(false, &reply);

    *list = NULL;
    if (r == 0)
        return list_from_status(&reply, list);
    reply_free(&reply);
    return r;
}

size_t gpuvalet_list_count(const struct gpuvalet_list *list)
{
    return list->count;
}

const struct gpuvalet_gpu *gpuvalet_list_gpu(const struct gpuvalet_list *list, size_t index)
{
    return index < list->count ? &list->gpus[index] : NULL;
}

void gpuvalet_list_free(struct gpuvalet_list *list)
{
    if (list)
        reply_free(&list->reply);
    free(list);
}

const char *gpuvalet_gpu_id(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->id;
}

const char *gpuvalet_gpu_pci(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->pci;
}

const char *gpuvalet_gpu_name(const struct gpuvalet_gpu *gpu)
{
    return gpu->name;
}

const char *gpuvalet_gpu_target(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->target;
}

int gpuvalet_gpu_render_minor(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->has_render_minor ? (int)gpu->device->render_minor : -1;
}

uint64_t gpuvalet_gpu_vram_bytes(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->vram_bytes;
}

const char *gpuvalet_gpu_mode(const struct gpuvalet_gpu *gpu)
{
    return device_mode_word(gpu->device->mode);
}

const char *gpuvalet_gpu_state(const struct gpuvalet_gpu *gpu)
{
    return device_state_word(gpu->device->state);
}

const char *gpuvalet_gpu_cleaning(const struct gpuvalet_gpu *gpu)
{
    return device_cleaning_word(gpu->device->cleaning);
}

int gpuvalet_gpu_is_scheduled(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->scheduler;
}

int gpuvalet_gpu_partition(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->has_partition ? (int)gpu->device->partition : -1;
}

const char *gpuvalet_gpu_partition_mode(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->partition_mode;
}

int gpuvalet_gpu_numa_node(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->has_numa_node ? (int)gpu->device->numa_node : -1;
}

uint64_t gpuvalet_gpu_xgmi_hive(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->xgmi_hive;
}

const char *gpuvalet_gpu_unavailable(const struct gpuvalet_gpu *gpu)
{
    return gpu->unavailable;
}

const char *gpuvalet_gpu_pod(const struct gpuvalet_gpu *gpu)
{
    return gpu->pod;
}

const char *gpuvalet_gpu_claim(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->pod ? gpu->device->pod->claim : NULL;
}

size_t gpuvalet_gpu_pod_count(const struct gpuvalet_gpu *gpu)
{
    return gpu->device->pod ? gpu->device->pod->count : 0;
}
