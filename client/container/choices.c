#include "client/container/choices.h"

#include "client/output/output.h"

enum prospect {
    ITS_OWN, /* the hook has run before */
    READY,
    IN_USE, /* though perhaps in a hand-over, or in its user's reservation */
    PROSPECTS
};

static bool has_mode(const Wire__Unit *device, Wire__Unit__Mode mode)
{
    return device->mode == mode && device->has_render_minor;
}

/* The daemon chooses among the managed GPUs, or on a host without one among the open ones. */
static Wire__Unit__Mode mode_of_pool(const Wire__Status *status)
{
    for (size_t i = 0; i < status->n_gpus; i++)
        if (has_mode(status->gpus[i], WIRE__UNIT__MODE__MANAGED))
            return WIRE__UNIT__MODE__MANAGED;
    return WIRE__UNIT__MODE__OPEN;
}

static bool is_optional(const struct render_nodes *nodes, const Wire__Unit *device)
{
    return nodes->wants_one && render_nodes_have(nodes, device->render_minor) && !nodes->named[device->render_minor];
}

static enum prospect prospect_of(const Wire__Unit *device, uint32_t init)
{
    for (size_t i = 0; i < device->n_leases; i++)
        if (device->leases[i]->pid == init)
            return ITS_OWN;
    return device->state == WIRE__UNIT__STATE__READY ? READY : IN_USE;
}

static const char *with_id(const char *ids, const Wire__Unit *device)
{
    return format("%s%s%s", ids, *ids ? "," : "", device->id);
}

void choices_find(const Wire__Status *status, const struct render_nodes *nodes, uint32_t init, struct choices *choices)
{
    Wire__Unit__Mode mode = nodes->wants_one ? mode_of_pool(status) : WIRE__UNIT__MODE__MANAGED;
    const char *required = "";
    size_t pool = 0;
    size_t optional = 0;

    *choices = (struct choices){0};
    for (size_t i = 0; i < status->n_gpus; i++) {
        const Wire__Unit *device = status->gpus[i];

        if (!has_mode(device, mode))
            continue;
        pool++;
        if (is_optional(nodes, device)) {
            optional++;
        } else if (render_nodes_have(nodes, device->render_minor)) {
            required = with_id(required, device);
            choices->size++;
        }
    }
    choices->size += optional > 0;
    if (optional == 0 || optional == pool) {
        choices->ids[0] = optional ? NULL : required;
        choices->count = choices->size > 0;
        return;
    }
    for (enum prospect prospect = 0; prospect < PROSPECTS; prospect++) {
        for (size_t i = 0; i < status->n_gpus && choices->count < DRM_MINORS; i++) {
            const Wire__Unit *device = status->gpus[i];

            if (has_mode(device, mode) && is_optional(nodes, device) && prospect_of(device, init) == prospect)
                choices->ids[choices->count++] = with_id(required, device);
        }
    }
}
