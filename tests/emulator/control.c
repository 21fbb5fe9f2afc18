/* The log goes out, and commands come in. Each command is answered by a `done` in the log. */
#include "tests/emulator/control.h"

#include <err.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"

#define MOST_WORDS 4

#define FAULT(name)                          \
    {                                        \
#name, offsetof(struct faults, name) \
    }

static const struct {
    const char *name;
    size_t offset;
} faults[] = {FAULT(cleaner_noop),      FAULT(cleaner_hang),    FAULT(wipe_noop),      FAULT(ring_hang),
              FAULT(scheduler_hang),    FAULT(reset_fails),     FAULT(clocks_refused), FAULT(unplugged),
              FAULT(hung_queue),        FAULT(user_queue_noop), FAULT(fill_noop),      FAULT(gds_noop),
              FAULT(error_unannounced), FAULT(eeprom_silent)};

static struct gpu *find_gpu(const char *pci)
{
    for (unsigned i = 0; i < gpu_count; i++) {
        char address[16];

        snprintf(address, sizeof(address), "0000:%02x:00.0", gpus[i]->bus);
        if (!strcmp(address, pci))
            return gpus[i];
    }
    return NULL;
}

static void change_faults(struct gpu *gpu, struct faults next)
{
    bool power_changes = !next.unplugged != !gpu->faults.unplugged;

    gpu->faults = next;
    if (power_changes) {
        log_gpu(gpu, "%s", next.unplugged ? "unplug" : "plug");
        gpu_reset(gpu);
    }
    queues_run(gpu);
}

static bool set_fault(struct gpu *gpu, const char *name, uint32_t value)
{
    for (size_t i = 0; i < COUNT(faults); i++)
        if (!strcmp(faults[i].name, name)) {
            struct faults next = gpu->faults;

            memcpy((char *)&next + faults[i].offset, &value, sizeof(value));
            change_faults(gpu, next);
            return true;
        }
    return false;
}

static unsigned gds_find(const struct gpu *gpu, uint32_t word)
{
    unsigned count = 0;

    for (size_t i = 0; i < sizeof(gpu->gds); i += sizeof(word))
        count += !memcmp(gpu->gds + i, &word, sizeof(word));
    return count;
}

static bool obey(char **words, unsigned count)
{
    struct gpu *gpu = count > 1 ? find_gpu(words[1]) : NULL;
    uint64_t number = strtoull(words[count - 1], NULL, 0);

    if (gpu && count == 4 && !strcmp(words[0], "fault"))
        return set_fault(gpu, words[2], number);
    if (gpu && count == 3 && (!strcmp(words[0], "corrected-error") || !strcmp(words[0], "deferred-error")))
        return gpu->has_ras && gpu->chip->add_memory_error(gpu, words[0][0] == 'd', number);
    if (gpu && count == 3 && !strcmp(words[0], "find"))
        log_gpu(gpu, "found pages=%" PRIu64 " gds=%u", vram_find(gpu, number), gds_find(gpu, number));
    else if (gpu && count == 2 && !strcmp(words[0], "count-hdp-flushes"))
        log_gpu(gpu, "hdp_flushes count=%" PRIu64, gpu->hdp_flushes);
    else if (count == 2 && !strcmp(words[0], "count-at"))
        log_count_at(number);
    else if (count == 1 && !strcmp(words[0], "mend"))
        for (unsigned i = 0; i < gpu_count; i++)
            change_faults(gpus[i], (struct faults){0});
    else
        return false;
    return true;
}

static void on_input(struct bufferevent *port, void *)
{
    for (char *line; (line = evbuffer_readln(bufferevent_get_input(port), NULL, EVBUFFER_EOL_LF)); free(line)) {
        char *words[MOST_WORDS + 1], *rest = line;
        unsigned count = 0;

        while (count <= MOST_WORDS && (words[count] = strtok_r(rest, " ", &rest)))
            count++;
        log_plain("done refused=%d", !count || !obey(words, count));
    }
}

static void on_connect(struct evconnlistener *listener, int socket, struct sockaddr *, int, void *)
{
    struct bufferevent *port = bufferevent_socket_new(evconnlistener_get_base(listener), socket, 0);

    bufferevent_setcb(port, on_input, NULL, NULL, NULL);
    bufferevent_enable(port, EV_READ);
    log_send_to(bufferevent_get_output(port));
}

void control_listen(struct event_base *loop)
{
    struct sockaddr_un address = {AF_UNIX, "control"};

    if (!evconnlistener_new_bind(loop, on_connect, NULL, 0, 1, (struct sockaddr *)&address, sizeof(address)))
        err(1, "%s", address.sun_path);
}
