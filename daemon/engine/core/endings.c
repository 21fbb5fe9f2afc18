#include "daemon/engine/core/endings.h"

#include "daemon/state/ending.h"
#include "daemon/state/records.h"

bool lease_ended_unasked(const struct lease *lease)
{
    enum end_cause cause = lease->model.cause;

    return cause != END_EXITED && cause != END_RELEASED && cause != END_LOGGED_OUT &&
           (cause != END_REFUSED || lease->model.request.booked);
}

static void keep_newest(struct state *state, uid_t uid, unsigned count)
{
    for (struct ending *ending; (ending = ending_beyond(state, uid, count));) {
        record_drop(state, &ending->record);
        ending_free(state, ending);
    }
}

void ending_keep(const struct lease *lease)
{
    struct state *state = lease->engine->state;
    const struct policy_lease *model = &lease->model;

    if (!lease_has_person(lease))
        return;

    struct ending fields = {.uid = lease->user->uid,
                            .lease_id = model->id,
                            .kind = model->request.kind,
                            .ended_at = wall_time(lease->engine->loop->now)};
    if (device_set_empty(&model->devices))
        request_describe(&state->policy, &model->request, fields.gpus, sizeof(fields.gpus));
    else
        devices_describe(&state->policy, &model->devices, fields.gpus, sizeof(fields.gpus));
    TEXT_FORMAT(fields.note, "%s", lease->note);
    TEXT_FORMAT(fields.reason, "%s", model->ending.text);
    keep_newest(state, fields.uid, ENDINGS_PER_USER - 1);

    /* One that cannot be stored is still shown, unless the daemon restarts first. */
    struct ending *ending = ending_new(state, &fields);
    if (ending)
        record_ending(state, ending);
}

void endings_forget(struct state *state, uid_t uid)
{
    keep_newest(state, uid, 0);
}
