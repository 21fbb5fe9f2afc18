/* gpuvalet_list: a snapshot of the host's GPUs. */
#include "client/ipc/feed.h"
#include "client/ipc/words.h"
#include "client/lib/include/gpuvalet.h"
#include "common/base/escape.h"

#include <errno.h>
#include <stdlib.h>

struct gpuvalet_gpu {
    const Wire__Unit *device;
    char name[128];
};

struct gpuvalet_list {
    struct reply reply;
    size_t count;
    struct gpuvalet_gpu *gpus;
};

static int fill(struct gpuvalet_list *list)
{
    int r = status_ask(false, &list->reply);

    if (r < 0)
        return r;

    const Wire__Status *status = list->reply.message->status;
    list->gpus = arena_alloc(&list->reply.arena, status->n_gpus * sizeof(*list->gpus));
    if (!list->gpus)
        return client_fail_memory();
    list->count = status->n_gpus;
    for (size_t i = 0; i < list->count; i++) {
        struct gpuvalet_gpu *gpu = &list->gpus[i];

        gpu->device = status->gpus[i];
        text_escape(gpu->name, sizeof(gpu->name), gpu->device->name ? gpu->device->name : "");
    }
    return 0;
}

int gpuvalet_list_gpus(struct gpuvalet_list **list)
{
    *list = calloc(1, sizeof(**list));
    if (!*list)
        return client_fail_memory();

    int r = fill(*list);
    if (r < 0) {
        gpuvalet_list_free(*list);
        *list = NULL;
    }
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
