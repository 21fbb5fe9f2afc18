#include "daemon/engine/machine/history.h"

#include "common/base/scope.h"
#include "daemon/api/requests.h"
#include "daemon/engine/core/task_runner.h"
#include "daemon/ipc/send_queue.h"
#include "daemon/loop/log.h"
#include "daemon/report/describe.h"
#include "daemon/report/history_feed.h"
#include "daemon/store/history_answer.h"
#include "daemon/store/history_trim.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>

enum {
    RECHECK_MS = 1,
    ANSWER_TIMEOUT_MS = 60 * 60 * 1000, /* the reader may be a pager */
    PIPE_BYTES = 256 << 10
};

struct history_service {
    struct event recheck, rotated;
    bool tidying, tidy_again;
    uint64_t max_bytes; /* 0 until it is configured */
};

static void start_tidying(struct server *server);

static int tidy_work(const struct server *server, void *data, struct error *error)
{
    const char *directory = server->options.history_directory;
    int r = history_tidy(directory, server->config.history_bytes);

    (void)data;
    return r < 0 ? error_set(error, r, "cannot keep the history in %s within HistorySize=: %m", directory) : 0;
}

static void tidy_done(struct server *server, void *data, const char *failure)
{
    (void)data;
    server->history_service->tidying = false;
    if (failure)
        log_message(LOG_ERR, "%s. It is tried again when the next file is full", failure);
    if (server->history_service->tidy_again)
        start_tidying(server);
}

static void start_tidying(struct server *server)
{
    static const struct task_kind kind = {.what = "trimming the history", .work = tidy_work, .done = tidy_done};
    struct history_service *service = server->history_service;

    service->tidy_again = service->tidying;
    if (service->tidying)
        return;
    service->tidying = true;
    task_start(server, &kind, NULL, 0, NEVER);
}

static void on_rotated(evutil_socket_t fd, short what, void *server)
{
    eventfd_t count;

    (void)what;
    server_wake(server);
    if (eventfd_read(fd, &count) == 0)
        start_tidying(server);
    server_settle(server);
}

void history_service_open(struct server *server)
{
    struct history_service *service = calloc(1, sizeof(*service));
    struct error error = {"out of memory"};

    if (!service ||
        history_open(server->options.history_directory, server->config.history_bytes, &server->history, &error) < 0) {
        log_message(LOG_ERR, "%s; going on without a history", error.text);
        free(service);
        return;
    }
    server->history_service = service;
    evtimer_assign(&service->recheck, server->events, server_on_deadline, server);
    event_assign(&service->rotated, server->events, history_rotation_fd(server->history), EV_READ | EV_PERSIST,
                 on_rotated, server);
}

void history_service_configure(struct server *server)
{
    struct history_service *service = server->history_service;

    if (!service)
        return;
    history_set_size(server->history, server->config.history_bytes);
    if (service->max_bytes > server->config.history_bytes)
        start_tidying(server);
    service->max_bytes = server->config.history_bytes;
    event_add(&service->rotated, NULL);
}

void history_service_close(struct server *server)
{
    if (!server->history_service)
        return;
    event_del(&server->history_service->recheck);
    event_del(&server->history_service->rotated);
    free(server->history_service);
    history_close(server->history);
}

struct answering {
    int pipe;
    struct account *account;
    struct history_question question;
};

static int answer_work(const struct server *server, void *data, struct error *error)
{
    const struct answering *answering = data;
    char buffer[PIPE_BYTES / 4];
    AUTO_FCLOSE FILE *out = fdopen(fcntl(answering->pipe, F_DUPFD_CLOEXEC, 0), "w");

    if (!out)
        return error_set(error, -errno, "cannot send the history: %m");
    (void)signal(SIGPIPE, SIG_IGN);
    (void)setvbuf(out, buffer, _IOFBF, sizeof(buffer));
    history_answer(server->options.history_directory, &answering->question, out);
    return 0;
}

/* A reader who gets no last line knows that the answer is not whole. */
static void answer_done(struct server *server, void *data, const char *failure)
{
    (void)server;
    if (failure)
        log_message(LOG_WARNING, "%s", failure);
    account_refund_helper(((const struct answering *)data)->account);
}

static void answer(struct peer *peer)
{
    static const struct task_kind kind = {
        .what = "sending the history", .data_size = sizeof(struct answering), .work = answer_work, .done = answer_done};
    struct server *server = peer->server;
    bool admin = peer_is_admin(peer);
    struct answering answering = {.question = {.uid = admin ? -1 : (int64_t)peer->who.uid,
                                               .from_at = peer->from_at,
                                               .lease = peer->lease_id,
                                               .now.at = wall_time(server->policy.now)}};
    Wire__Reply reply = WIRE__REPLY__INIT;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0) {
        peer_refuse(peer, WIRE__ERROR__CODE__BUSY, "cannot send the history: %s. Try later", strerror(errno));
        return;
    }
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = answering.pipe = ends[1];
    (void)fcntl(writer, F_SETPIPE_SZ, PIPE_BYTES);
    TEXT_FORMAT(answering.question.now.boot, "%s", history_boot(server->history));
    answering.account = request_charge_helper(peer);
    if (!answering.account)
        return;
    task_start_with(server, &kind, &answering, sizeof(answering), ANSWER_TIMEOUT_MS, writer);
    WIRE_SET(&reply, uid, peer->who.uid);
    WIRE_SET(&reply, admin, admin);
    peer_reply(peer, &reply, &(struct frame_fds){.count = 1, .fd = {fd_take(&reader)}});
}

static void answer_once_written(struct peer *peer)
{
    struct server *server = peer->server;

    if (!history_is_catching_up(server->history))
        answer(peer);
    else if (!evtimer_pending(&server->history_service->recheck, NULL))
        timer_set(server, &server->history_service->recheck, server->policy.now + RECHECK_MS);
}

void on_history(struct peer *peer, const Wire__Request *request)
{
    peer->from_at = request->history->from_at;
    peer->lease_id = request->history->lease;
    /* Its uid says little: a container's root may be the user who started it, and its other uids anybody's. */
    if (peer->who.contained)
        peer_refuse(peer, WIRE__ERROR__CODE__DENIED, "the history is not shown inside a container: ask on the host");
    else if (!peer->server->history)
        peer_refuse(peer, WIRE__ERROR__CODE__UNAVAILABLE, "there is no history in %s: see the daemon's log",
                    peer->server->options.history_directory);
    else if (outbox_has_files_in_flight(peer))
        peer_refuse(peer, WIRE__ERROR__CODE__BUSY, "read the last reply before asking for the history again");
    else
        peer_defer(peer, answer_once_written);
}
