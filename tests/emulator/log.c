#include "tests/emulator/log.h"

#include <event2/buffer.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"

#define PLACE_BYTES 128
#define PCI_KEY " pci=0000:%02x:00.0"

static struct evbuffer *guest_output;
static uint64_t lines, count_address;

void log_send_to(struct evbuffer *output)
{
    guest_output = output;
}

void log_count_at(uint64_t address)
{
    count_address = address;
}

__attribute__((format(printf, 2, 0))) static void log_line(const char *place, const char *format, va_list arguments)
{
    char event[256];

    vsnprintf(event, sizeof(event), format, arguments);
    fprintf(stderr, "%" PRIu64 " %s%s\n", ++lines, event, place);
    if (guest_output)
        evbuffer_add_printf(guest_output, "%" PRIu64 " %s%s\n", lines, event, place);
    if (count_address)
        guest_write(gpus[0], count_address, &lines, sizeof(lines));
}

#define LOG_LINE(place, format)             \
    do {                                    \
        va_list arguments;                  \
        va_start(arguments, format);        \
        log_line(place, format, arguments); \
        va_end(arguments);                  \
    } while (0)

void log_plain(const char *format, ...)
{
    LOG_LINE("", format);
}

void log_gpu(const struct gpu *gpu, const char *format, ...)
{
    char place[PLACE_BYTES];

    snprintf(place, sizeof(place), PCI_KEY, gpu->bus);
    LOG_LINE(place, format);
}

void log_partition(const struct gpu *gpu, unsigned xcc, const char *format, ...)
{
    char place[PLACE_BYTES];

    snprintf(place, sizeof(place), PCI_KEY " partition=%u", gpu->bus, xcc / gpu->partition_xccs);
    LOG_LINE(place, format);
}

void log_queue(const struct queue *queue, const char *format, ...)
{
    static const char *const engines[] = {[QUEUE_PM4] = "pm4", [QUEUE_AQL] = "aql", [QUEUE_SDMA] = "sdma"};
    char place[PLACE_BYTES];

    snprintf(place, sizeof(place), PCI_KEY " partition=%u engine=%s doorbell=%u pasid=%u", queue->gpu->bus,
             queue->xcc / queue->gpu->partition_xccs, engines[queue->kind], queue->doorbell, queue_vm(queue)->pasid);
    LOG_LINE(place, format);
}
