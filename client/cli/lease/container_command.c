#include "client/cli/lease/container_command.h"

#include "client/cli/options/target.h"
#include "client/ipc/feed.h"
#include "client/output/output.h"
#include "common/base/quantity.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CDI_KIND "gpuvalet/gpu="
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%"

/* The options of both engines, and of their `run`, that take no value. */
static const char short_flags[] = "DPdiqrt";
static const char long_flags[] = " debug detach disable-content-trust env-host help http-proxy init interactive "
                                 "no-healthcheck no-hostname no-hosts noout oom-kill-disable passwd privileged "
                                 "publish-all quiet read-only read-only-tmpfs remote replace rm rmi rootfs sig-proxy "
                                 "syslog tls tls-verify tlsverify trace transient-store tty unsetenv-all "
                                 "use-api-socket ";

static bool is(const char *word, const char *text)
{
    return word && strcmp(word, text) == 0;
}

static bool begins(const char *word, const char *start)
{
    return word && strncmp(word, start, strlen(start)) == 0;
}

static bool is_option(const char *word)
{
    return word && word[0] == '-' && word[1] && !is(word, "--");
}

/* How many words the option takes up: two where its value follows. */
static size_t option_words(char **option)
{
    const char *word = *option;

    if (!option[1] || strchr(word, '='))
        return 1;
    if (word[1] == '-')
        return strstr(long_flags, format(" %s ", word + 2)) ? 1 : 2;
    return strlen(word + 1) == strspn(word + 1, short_flags) + 1 ? 2 : 1;
}

static char **skip_options(char **words)
{
    while (is_option(*words))
        words += option_words(words);
    return words;
}

static const char *option_value(char **option, const char *name)
{
    if (is(*option, name))
        return option[1];
    return begins(*option, format("%s=", name)) ? *option + strlen(name) + 1 : NULL;
}

static bool stays_in_callers_cgroup(const struct engine_command *command)
{
    for (char **option = command->options; option < command->image; option += option_words(option))
        if (is(option_value(option, "--cgroups"), "disabled") || is(option_value(option, "--cgroups"), "split"))
            return true;
    return false;
}

bool engine_command_read(char **words, struct engine_command *command)
{
    bool sudo = is(basename(words[0]), "sudo") && words[1];
    const char *program = basename(words[sudo]);
    char **verb = skip_options(words + sudo + 1);

    *command = (struct engine_command){begins(program, "docker") ? "docker" : "podman", sudo, words, NULL, NULL};
    bool compose = is(program, format("%s-compose", command->engine));
    if (!compose && !is(program, command->engine))
        return false;
    if (is(*verb, "compose") || is(*verb, "container")) {
        compose = is(*verb, "compose");
        verb = skip_options(verb + 1);
    }
    if (compose)
        return is(*verb, "up") || is(*verb, "run");
    if (!is(*verb, "run") && !is(*verb, "create"))
        return false;
    command->options = verb + 1;
    command->image = skip_options(command->options);
    return !stays_in_callers_cgroup(command);
}

/* Quotes a word for a shell. Control characters are spelled out, so that a terminal does not act on them. */
static const char *quoted(const char *word)
{
    bool controls = strcmp(safe(word), word) != 0;
    const char *text = controls ? "$'" : "'";

    if (*word && !word[strspn(word, PLAIN_CHARACTERS)])
        return word;
    for (; *word; word++) {
        unsigned char byte = (unsigned char)*word;

        if (controls && (byte < ' ' || byte > '~' || byte == '\'' || byte == '\\'))
            text = format("%s\\x%02x", text, byte);
        else
            text = byte == '\'' ? format("%s'\\''", text) : format("%s%c", text, byte);
    }
    return format("%s'", text);
}

static const char *joined(char **from, char **to)
{
    const char *text = "";

    for (; *from && from != to; from++)
        text = format("%s %s", text, quoted(*from));
    return text;
}

static bool is_docker(const struct engine_command *command)
{
    return is(command->engine, "docker");
}

/* Whether the advice drops this option. The usual --device=/dev/dri would make the hook lease every GPU. */
static bool is_replaced(const struct engine_command *command, char **option)
{
    const char *device = option_value(option, "--device");

    return begins(device, "/dev/kfd") || begins(device, "/dev/dri") || begins(device, CDI_KIND) ||
           begins(device, "amd.com/gpu=") || option_value(option, "--gpus") ||
           (is_docker(command) && option_value(option, "--runtime"));
}

static bool is_reserved_by_caller(const Wire__Unit *device)
{
    return device->n_leases == 1 && device->leases[0]->has_uid && device->leases[0]->uid == getuid() &&
           (device->leases[0]->kind == WIRE__LEASE_KIND__KIND_RESERVATION ||
            device->leases[0]->kind == WIRE__LEASE_KIND__KIND_LOGIN);
}

/* How well a device suits the container, from worst to best. */
enum {
    UNFIT,
    OPEN_TO_ALL,
    TAKEN,
    FREE,
    RESERVED
};

static int rank_of(const struct engine_command *command, const struct lease_options *wanted, const Wire__Unit *device)
{
    if (!device->has_render_minor || device->mode == WIRE__UNIT__MODE__IGNORE || device->scheduler ||
        size_nominal(device->vram_bytes) < wanted->min_vram_bytes ||
        (wanted->target && (!device->target || strcmp(device->target, wanted->target) != 0)))
        return UNFIT;
    if (device->mode == WIRE__UNIT__MODE__OPEN)
        return OPEN_TO_ALL;
    if (!is_docker(command) && !command->sudo && is_reserved_by_caller(device))
        return RESERVED;
    return device->state == WIRE__UNIT__STATE__READY ? FREE : TAKEN;
}

/* The best devices of the size of `model`, and in `worst` the rank of the last. Returns how many it found. */
static uint32_t choose_like(const struct engine_command *command, const struct lease_options *wanted,
                            const Wire__Status *status, const Wire__Unit *model, bool *chosen, int *worst)
{
    uint32_t needed = wanted->count ? wanted->count : 1;
    uint32_t count = 0;

    memset(chosen, 0, status->n_gpus * sizeof(*chosen));
    *worst = UNFIT;
    for (int level = RESERVED; level > UNFIT; level--) {
        for (size_t i = 0; i < status->n_gpus && count < needed; i++) {
            const Wire__Unit *device = status->gpus[i];

            if (rank_of(command, wanted, device) != level || device->mode != model->mode ||
                device->vram_bytes != model->vram_bytes)
                continue;
            chosen[i] = true;
            if (++count == needed)
                *worst = level;
        }
    }
    return count;
}

static int choose_any(const struct engine_command *command, const struct lease_options *wanted,
                      const Wire__Status *status, bool *chosen)
{
    const Wire__Unit *best = NULL;
    int best_rank = UNFIT;
    int worst;
    uint32_t most = 0;

    for (size_t i = 0; i < status->n_gpus; i++) {
        uint32_t count = choose_like(command, wanted, status, status->gpus[i], chosen, &worst);

        most = count > most ? count : most;
        if (worst > best_rank) {
            best_rank = worst;
            best = status->gpus[i];
        }
    }
    if (!best)
        return client_fail(-ENODEV, "too few GPUs fit: this host has %u of one size; see `gpuvalet status`", most);
    choose_like(command, wanted, status, best, chosen, &worst);
    return 0;
}

static int choose_named(const struct lease_options *wanted, const Wire__Status *status, bool *chosen)
{
    for (size_t n = 0; n < wanted->gpu_count; n++) {
        bool found = false;

        for (size_t i = 0; i < status->n_gpus; i++)
            if (status->gpus[i]->has_render_minor && name_covers_device(wanted->gpus[n], status->gpus[i]))
                chosen[i] = found = true;
        if (!found)
            return client_fail(-EINVAL, "there is no usable GPU '%s'; see `gpuvalet status`", wanted->gpus[n]);
    }
    return 0;
}

static void print_command(const struct engine_command *command, const Wire__Status *status, const bool *chosen)
{
    printf("%s%s", joined(command->words, command->options) + 1,
           is_docker(command) ? " --runtime=gpuvalet --device=/dev/kfd" : "");
    for (size_t i = 0; i < status->n_gpus; i++) {
        if (chosen[i] && is_docker(command))
            printf(" --device=/dev/dri/renderD%u", status->gpus[i]->render_minor);
        else if (chosen[i])
            printf(" --device=" CDI_KIND "%s", quoted(status->gpus[i]->id));
    }
    for (char **option = command->options; option < command->image; option += option_words(option))
        if (!is_replaced(command, option))
            printf("%s", joined(option, option + option_words(option)));
    printf("%s\n", joined(command->image, NULL));
    (void)fflush(stdout);
}

static void advise(const struct engine_command *command, const struct lease_options *wanted, const Wire__Status *status,
                   const bool *chosen)
{
    say("%s starts a container outside the caller's lease, so nothing was run. This leases to the container:",
        command->engine);
    print_command(command, status, chosen);
    for (size_t i = 0; i < status->n_gpus; i++)
        if (chosen[i] && rank_of(command, wanted, status->gpus[i]) == TAKEN)
            say("GPU %s is not free now, and a container does not wait in line", status->gpus[i]->id);
    for (char **option = command->options; option < command->image; option += option_words(option))
        if (is(*option, "--privileged"))
            say("with --privileged the container is given, and leases, every GPU");
    if (wanted->has_terms)
        say("of run's options, only the choice of GPUs carries over");
    if (is_docker(command))
        say("if Docker knows no such runtime, an admin adds it to /etc/docker/daemon.json: see gpuvalet-runc(1)");
}

int engine_advise(const struct engine_command *command, const struct lease_options *wanted)
{
    struct reply reply = REPLY_INIT;

    if (!command->options)
        usage_error("Compose starts containers outside the caller's lease, so nothing was run. Run it without "
                    "gpuvalet, and give the service %s",
                    is_docker(command) ? "`runtime: gpuvalet` and `devices: [/dev/kfd, /dev/dri/renderDN]`"
                                       : "`devices: [" CDI_KIND "N]`");
    int r = status_ask(false, &reply);
    if (r == 0) {
        const Wire__Status *status = reply.message->status;
        bool *chosen = must(calloc(status->n_gpus + 1, sizeof(*chosen)));

        r = wanted->gpu_count ? choose_named(wanted, status, chosen) : choose_any(command, wanted, status, chosen);
        if (r == 0)
            advise(command, wanted, status, chosen);
        free(chosen);
    }
    reply_free(&reply);
    return r < 0 ? report_failure(r) : EX_USAGE;
}
