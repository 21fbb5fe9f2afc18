/* The first byte chooses what `gpuvalet run` asks for. The rest are its command's words, with NULs between them. */
#include "client/cli/lease/container_command.h"
#include "client/ipc/connection.h"
#include "client/output/output.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum {
    WORDS_MAX = 64
};

MOCK(connection_ask);
int __wrap_connection_ask(const char *path, Wire__Request *request, uint64_t deadline, struct reply *reply)
{
    static Wire__Unit unit = WIRE__UNIT__INIT;
    static Wire__Unit *units[] = {&unit};
    static Wire__Status status = WIRE__STATUS__INIT;
    static Wire__Reply message = WIRE__REPLY__INIT;

    (void)path, (void)request, (void)deadline;
    unit.id = "0";
    unit.pci = "0000:01:00.0";
    unit.has_render_minor = true;
    unit.render_minor = 128;
    status.n_gpus = 1;
    status.gpus = units;
    message.status = &status;
    reply->message = &message;
    return 0;
}

void fuzz_start(void)
{
    output_capture();
}

void fuzz_one(struct input input)
{
    struct lease_options wanted = {0};
    struct engine_command command;
    size_t count = 0;

    if (input.size < 2)
        return;
    /* Exactly as long as need be, so that a read past either end is seen. */
    char *found[WORDS_MAX];
    for (size_t at = 1; at < input.size && count < WORDS_MAX; at += strlen(found[count++]) + 1)
        found[count] = strndup((const char *)input.bytes + at, input.size - at);
    AUTO_FREE char **words = calloc(count + 1, sizeof(*words));
    memcpy((void *)words, (void *)found, count * sizeof(*words));
    wanted.gpu_count = input.bytes[0] % 3 == 1;
    wanted.gpus = (char *[]){"0"};
    wanted.count = input.bytes[0] % 3 == 2 ? 2 : 0;
    /* For Compose it exits with its advice. */
    if (engine_command_read(words, &command) && command.options)
        engine_advise(&command, &wanted);
    while (count > 0)
        free(words[--count]);
    scratch_free();
    output_check();
}
