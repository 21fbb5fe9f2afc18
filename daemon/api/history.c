#include "daemon/api/history.h"

#include "common/base/scope.h"
#include "daemon/loop/log.h"
#include "daemon/store/protobuf.h"
#include "daemon/tasks/disk/history_tasks.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum {
    CATCH_UP_MS = 250,                /* a disk that is stuck holds the answer up no longer */
    SEND_TIMEOUT_MS = 60 * 60 * 1000, /* the reader may be a pager */
};

static void on_sent(void *api, const struct task *task)
{
    (void)api;
    if (task->failure)
        log_message(LOG_WARNING, "%s", task->failure);
}

static void answer(struct client *client, uint64_t from_at)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    bool admin = client_is_admin(client);
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0) {
        client_refuse(client, WIRE__ERROR__CODE__BUSY, "cannot send the history: %s. Try later", strerror(errno));
        return;
    }

    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    struct task *task = client_new_task(client, &history_send_task, on_sent);
    if (!task)
        return;

    struct history_send_input *input = task->input;
    (void)fcntl(writer, F_SETPIPE_SZ, HISTORY_PIPE_BYTES);
    input->pipe = task->fd = writer;
    input->question = (struct history_question){.uid = admin ? -1 : (int64_t)client->who->uid,
                                                .from_at = from_at,
                                                .lease = client->request.lease_id,
                                                .now.at = wall_time(client->state->policy.now)};
    TEXT_FORMAT(input->question.now.boot, "%s", client->state->store.boot_id);
    task_start(task, SEND_TIMEOUT_MS);

    WIRE_SET(&reply, uid, client->who->uid);
    WIRE_SET(&reply, admin, admin);
    client_reply(client, &reply, &(struct frame_fds){.count = 1, .fd = {fd_take(&reader)}});
}

/* Or the caller could miss what has just happened. */
static void answer_once_written(struct client *client)
{
    const struct pending_request *request = &client->request;

    if (client->api->engine->reporter->history.written_ticket >= request->history_ticket ||
        !timer_is_set(&request->timer))
        answer(client, request->from_at);
}

void on_history(struct client *client, const Wire__Request *request)
{
    struct engine *engine = client->api->engine;
    struct connection *connection = client->connection;

    /* Its uid says little: a container's root may be the user who started it, and its other uids anybody's. */
    if (client->who->contained) {
        client_refuse(client, WIRE__ERROR__CODE__DENIED,
                      "the history is not shown inside a container: ask on the host");
    } else if (!engine->reporter->history.loop) {
        client_refuse(client, WIRE__ERROR__CODE__UNAVAILABLE, "there is no history in %s: see the daemon's log",
                      client->state->options->history_directory);
    } else if (send_queue_has_fds_in_flight(&connection->send_queue, connection->fd)) {
        client_refuse(client, WIRE__ERROR__CODE__BUSY, "read the last reply before asking for the history again");
    } else {
        client->request.from_at = request->history->from_at;
        client->request.lease_id = request->history->lease;
        client->request.history_ticket = history_feed_sync(&engine->reporter->history);
        timer_set_in(engine->loop, &client->request.timer, CATCH_UP_MS, NULL, NULL);
        client_defer(client, answer_once_written);
    }
}
