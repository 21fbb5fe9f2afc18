#include "daemon/state/device.h"

#include "daemon/api/status.h"
#include "daemon/loop/log.h"
#include "daemon/state/records.h"

#include <stdlib.h>
#include <string.h>

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    struct station *station = argument;

    (void)fd;
    (void)what;
    server_wake(station->server);
    policy_device_timer(&station->server->policy, station->device);
    server_settle(station->server);
}

struct station *station_get(struct server *server, unsigned slot)
{
    if (server->stations[slot])
        return server->stations[slot];
    struct station *station = calloc(1, sizeof(*station));
    if (!station)
        return NULL;
    station->server = server;
    station->device = &server->policy.devices[slot];
    station->device->since = server->policy.now;
    station->clean_mark = MARK_SUSPECT;
    evtimer_assign(&station->timer, server->events, on_timer, station);
    evtimer_assign(&station->rescan, server->events, station_on_rescan, station);
    server->stations[slot] = station;
    return station;
}

void station_free(struct station *station)
{
    if (!station)
        return;
    event_del(&station->timer);
    event_del(&station->rescan);
    free(station->isolation_failure);
    free(station);
}

void station_save(struct station *station)
{
    int r = record_station(station);

    if (r < 0 && !station->unsaved)
        log_message(LOG_ERR, "cannot store the state of GPU %s in %s: %s. Free some space there",
                    station->device->facts.id, station->server->options.state_directory, strerror(-r));
    station->unsaved = r < 0;
    station->save_put_off = false;
    timer_set(station->server, &station->timer, device_deadline(station->device));
    status_changed(station->server);
}

uint64_t station_vram_bytes(const struct station *station)
{
    const struct gpu *gpu = station_gpu(station)->gpu;
    uint64_t bytes = 0;

    for (uint32_t i = 0; gpu && i < gpu->partition_count; i++)
        bytes += gpu->partitions[i].vram_bytes;
    return bytes;
}

const struct partition *station_partition(const struct server *server, unsigned slot)
{
    const struct gpu *gpu = server->slots[gpu_slot_of(slot)].gpu;
    uint32_t index = slot % PARTITIONS_PER_GPU;

    /* They are in order, and a gap only moves one down. */
    for (uint32_t i = index + 1; gpu && i-- > 0;)
        if (i < gpu->partition_count && gpu->partitions[i].index == index)
            return &gpu->partitions[i];
    return NULL;
}

bool station_locate(const struct server *server, unsigned slot, struct holder_search *search)
{
    static const struct holder_filter nobody;
    const struct gpu *gpu = server->slots[gpu_slot_of(slot)].gpu;
    const struct partition *partition = station_partition(server, slot);

    if (partition)
        *search = (struct holder_search){server->options.root,       &server->gate,           gpu, partition, &nobody,
                                         server->doorbell_directory, server->memory_directory};
    return partition != NULL;
}
