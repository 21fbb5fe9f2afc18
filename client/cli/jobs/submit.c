#include "client/cli/jobs/submit.h"

#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "common/base/command_line.h"
#include "common/base/directory.h"
#include "common/base/quantity.h"
#include "common/base/scope.h"

#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>

enum {
    PIECE_BYTES = FRAME_REQUEST_MAX - 64,
    TOKEN_BYTES = 16,
    ATTEMPTS = 5,
    SUBMIT_TIMEOUT_MS = 10 * 60 * 1000 /* it may be behind a thousand others */
};

static size_t count_words(const char *const *words)
{
    size_t count = 0;

    while (words[count])
        count++;
    return count;
}

static char *shortened(const char *text)
{
    size_t length = WIRE_JOB_TEXT_MAX - strlen("...");

    if (strlen(text) <= WIRE_JOB_TEXT_MAX)
        return (char *)text;
    while (length > 0 && (text[length] & 0xc0) == 0x80) /* not within a character */
        length--;
    return (char *)format("%.*s...", (int)length, text);
}

/* Hosts often share their users' homes, and each host counts its jobs from 1. */
static char *log_directory(void)
{
    const char *state = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    char host[HOST_NAME_MAX + 1] = "";

    if (!home || home[0] != '/') {
        const struct passwd *account = getpwuid(geteuid());

        home = account ? account->pw_dir : "/nonexistent";
    }
    (void)gethostname(host, sizeof(host) - 1);
    return (char *)format("%s/gpuvalet/%s", state && state[0] == '/' ? state : format("%s/.local/state", home), host);
}

static ProtobufCBinaryData pack_command(const char *const *run_options, char *const *command, char *directory)
{
    Wire__JobCommand message = WIRE__JOB_COMMAND__INIT;
    size_t most = count_words(run_options) + count_words((const char *const *)command) + 3;
    AUTO_FREE const char **words = (const char **)must(calloc(most, sizeof(*words)));

    words[message.n_arguments++] = "gpuvalet";
    words[message.n_arguments++] = "run";
    while (*run_options)
        words[message.n_arguments++] = *run_options++;
    words[message.n_arguments++] = "--";
    while (*command)
        words[message.n_arguments++] = *command++;
    message.arguments = (char **)words;
    message.n_environment = count_words((const char *const *)environ);
    message.environment = environ;
    message.directory = directory;

    uint8_t *bytes = must(malloc(wire__job_command__get_packed_size(&message)));
    return (ProtobufCBinaryData){wire__job_command__pack(&message, bytes), bytes};
}

static int send_job(const ProtobufCBinaryData *command, Wire__Submit *submit, struct reply *reply)
{
    struct connection connection = CONNECTION_INIT;
    Wire__Upload upload = WIRE__UPLOAD__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    int r = 0;

    request.body_case = WIRE__REQUEST__BODY_UPLOAD;
    request.upload = &upload;
    for (size_t sent = 0; r == 0 && sent < command->len; sent += upload.piece.len) {
        uint64_t deadline = deadline_after(ANSWER_TIMEOUT_MS);

        upload.piece = (ProtobufCBinaryData){MIN(command->len - sent, PIECE_BYTES), command->data + sent};
        r = sent ? connection_call(&connection, &request, deadline, reply)
                 : connection_open(&connection, NULL, &request, deadline, reply);
    }
    request.body_case = WIRE__REQUEST__BODY_SUBMIT;
    request.submit = submit;
    r = r < 0 ? r : connection_call(&connection, &request, deadline_after(SUBMIT_TIMEOUT_MS), reply);
    connection_close(&connection);
    return r == 0 && reply->message->n_jobs != 1 ? client_fail(-EPROTO, "gpuvaletd's answer holds no job") : r;
}

/* By the token, the next daemon knows a job that the last one stored without answering. */
static int submit_once(const ProtobufCBinaryData *command, Wire__Submit submit)
{
    struct reply reply = REPLY_INIT;
    uint8_t token[TOKEN_BYTES];
    int r = -ECONNRESET;

    if (TEMP_FAILURE_RETRY(getrandom(token, sizeof(token), 0)) < 0)
        return client_fail(-errno, "cannot get random bytes for a job's token: %m");
    submit.token = (ProtobufCBinaryData){sizeof(token), token};
    for (int attempt = 0; r == -ECONNRESET && attempt < ATTEMPTS; attempt++)
        r = send_job(command, &submit, &reply);
    if (r == 0)
        printf("%" PRIu64 "\n", reply.message->jobs[0]->id);
    reply_free(&reply);
    return r;
}

int job_submit(const Wire__Acquire *acquire, const char *const *run_options, char *const *command)
{
    Wire__Submit submit = WIRE__SUBMIT__INIT;
    Wire__Acquire request = *acquire;
    AUTO_FREE char *directory = getcwd(NULL, 0);

    if (!directory) {
        say("cannot tell the current directory (%s): change to the one that the job is to run in", strerror(errno));
        return EX_NOINPUT;
    }
    request.kind = WIRE__LEASE_KIND__KIND_JOB;
    submit.acquire = &request;
    submit.command = (char *)format("%s", command_line_of(command).text);
    submit.directory = shortened(directory);
    submit.log_directory = log_directory();

    int r =
        strlen(submit.log_directory) > WIRE_JOB_TEXT_MAX ? -ENAMETOOLONG : directory_make_private(submit.log_directory);
    if (r < 0 || access(submit.log_directory, W_OK | X_OK) < 0) {
        say("cannot keep the job's log in %s: %s; set XDG_STATE_HOME to a folder of yours", submit.log_directory,
            strerror(r < 0 ? -r : errno));
        return EX_CANTCREAT;
    }

    ProtobufCBinaryData packed = pack_command(run_options, command, directory);
    if (packed.len > WIRE_JOB_COMMAND_MAX)
        r = client_fail(-EINVAL,
                        "the command and its environment take %zu bytes, and a detached job's may take %s at most: put "
                        "the rest in a file",
                        packed.len, size_format(WIRE_JOB_COMMAND_MAX).text);
    else
        r = submit_once(&packed, submit);
    free(packed.data);
    return r < 0 ? report_failure(r) : EX_OK;
}
