#include "client/cli/status/top_view.h"

#include "client/cli/status/process_text.h"
#include "client/output/describe.h"
#include "common/base/clock.h"
#include "common/base/quantity.h"

#include <stdlib.h>
#include <string.h>

enum {
    ID_COLUMNS = 5,
    STATE_COLUMNS = 12,
    USER_COLUMNS = 11,
    AGE_COLUMNS = 7,
    DEVICE_COLUMNS = ID_COLUMNS + STATE_COLUMNS + USER_COLUMNS + AGE_COLUMNS,
    PROCESS_INDENT = ID_COLUMNS + 2,
    GPU_COLUMNS_MIN = 20,
    BAR_CELLS_MIN = 4,
    BAR_CELLS_MAX = 30,
    MEMORY_COLUMNS = 11
};

/* All of a GPU's line but its name and the insides of its bars. */
#define USAGE_COLUMNS (sizeof("busy [] 100%  mem [] ") - 1 + MEMORY_COLUMNS)

void lines_add(struct lines *lines, const char *text)
{
    lines->text = must(reallocarray(lines->text, lines->count + 1, sizeof(*lines->text)));
    lines->text[lines->count++] = text;
}

static const char *bar(uint64_t part, uint64_t whole, size_t cells)
{
    char inside[BAR_CELLS_MAX + 1] = "";
    double share = whole == 0 ? 0 : (double)(part < whole ? part : whole) / (double)whole;

    memset(inside, ' ', cells);
    memset(inside, '|', (size_t)(share * (double)cells + 0.5));
    return format("[%s]", paint(share >= 0.9 ? COLOUR_YELLOW : COLOUR_GREEN, inside));
}

static const char *gpu_line(const Wire__Status *status, const Wire__Unit *device, size_t columns)
{
    const char *title = format("GPU %.*s  %s", (int)strcspn(device->id, "."), device->id, describe_name(device));

    if (!device->has_render_minor || columns < GPU_COLUMNS_MIN + USAGE_COLUMNS + 2 * BAR_CELLS_MIN)
        return paint(COLOUR_BOLD, clip(title, columns));

    size_t room = columns - USAGE_COLUMNS;
    size_t cells = room >= DEVICE_COLUMNS + 2 * BAR_CELLS_MAX ? BAR_CELLS_MAX : (room - GPU_COLUMNS_MIN) / 3;
    size_t title_columns = room - 2 * cells < DEVICE_COLUMNS ? room - 2 * cells : DEVICE_COLUMNS;
    return format("%s busy %s %4s  mem %s %s", paint(COLOUR_BOLD, pad(title, title_columns - 1)),
                  bar(device->busy_percent, 100, cells),
                  device->has_busy_percent ? format("%u%%", device->busy_percent) : "-",
                  bar(device->vram_used_bytes, gpu_vram_bytes(status, device), cells), describe_memory(status, device));
}

static const char *with_sensor(const char *text, bool known, const char *label, uint32_t value, const char *unit)
{
    return known ? format("%s  %s %u%s", text, label, value, unit) : text;
}

static void add_sensors(struct lines *lines, const Wire__Sensors *sensors, size_t columns)
{
    if (!sensors)
        return;

    const char *text = sensors->asleep ? "  asleep" : "";
    text = with_sensor(text, sensors->has_celsius, "temp", sensors->celsius, "C");
    text = with_sensor(text, sensors->has_watts, "power", sensors->watts,
                       sensors->has_watts_cap ? format("/%uW", sensors->watts_cap) : "W");
    text = with_sensor(text, sensors->has_shader_mhz, "shader", sensors->shader_mhz, "MHz");
    text = with_sensor(text, sensors->has_memory_mhz, "memory", sensors->memory_mhz, "MHz");
    text = with_sensor(text, sensors->has_fan_rpm, "fan", sensors->fan_rpm, "rpm");
    if (*text)
        lines_add(lines, paint(COLOUR_DIM, clip(format("%*s%s", ID_COLUMNS, "", text), columns)));
}

static void add_processes(struct lines *lines, Wire__Unit *const *device, size_t columns)
{
    const char *others = describe_other_processes(*device, (*device)->n_processes);

    for (size_t i = 0; i < (*device)->n_processes; i++)
        lines_add(lines, clip(format("%*s%s", PROCESS_INDENT, "", describe_process(device, 1, (*device)->processes[i])),
                              columns));
    if (others)
        lines_add(lines, clip(format("%*s%s", PROCESS_INDENT, "", others), columns));
}

static const char *device_line(const Wire__Unit *device, const char *timeline, size_t columns)
{
    const Wire__Lease *lease = device->n_leases > 0 ? device->leases[0] : NULL;
    const char *id = pad(format(" %s", device->id), ID_COLUMNS);
    const char *state = pad(describe_state(device), STATE_COLUMNS);
    const char *user = pad(lease ? lease_user(lease) : "", USER_COLUMNS - 1);
    const char *age = pad(lease && lease->has_since_at ? time_since(lease->since_at) : "", AGE_COLUMNS);

    if (columns <= DEVICE_COLUMNS)
        return clip(format("%s%s%s %s", id, state, user, age), columns);
    return format("%s%s%s %s%s", id, paint(state_colour(device), state), user, age, timeline);
}

static const char *summary(const Wire__Status *status)
{
    size_t leased = 0;
    size_t ready = 0;

    for (size_t i = 0; i < status->n_gpus; i++) {
        leased += status->gpus[i]->state == WIRE__UNIT__STATE__LEASED;
        ready +=
            status->gpus[i]->state == WIRE__UNIT__STATE__READY && status->gpus[i]->mode != WIRE__UNIT__MODE__IGNORE;
    }
    return format("gpuvalet at %s: %zu leased, %zu ready, %zu other; %zu waiting", clock_time(realtime_ms()), leased,
                  ready, status->n_gpus - leased - ready, status->n_waiting);
}

static const char *column_titles(uint64_t span_ms, size_t cells)
{
    static const char now[] = "now";
    const char *start = format("%s ago", duration_format(span_ms).text);
    const char *scale = cells > strlen(start) + strlen(now) ? format("%s%s", pad(start, cells - strlen(now)), now) : "";

    return format("%s%s%s%s%s", pad(" ID", ID_COLUMNS), pad("STATE", STATE_COLUMNS), pad("USER", USER_COLUMNS),
                  pad("FOR", AGE_COLUMNS), scale);
}

static void add_remarks(struct lines *lines, const Wire__Status *status, size_t columns)
{
    if (status->n_waiting + status->n_bookings + status->n_warnings > 0)
        lines_add(lines, "");
    for (size_t i = 0; i < status->n_waiting; i++)
        lines_add(lines,
                  clip(format("%3u. %s", status->waiting[i]->place, describe_waiting(status->waiting[i])), columns));
    for (size_t i = 0; i < status->n_bookings; i++)
        lines_add(lines, clip(format("Booked: %s", describe_booking(status->bookings[i])), columns));
    for (size_t i = 0; i < status->n_warnings; i++)
        lines_add(lines, paint(COLOUR_YELLOW, clip(status->warnings[i], columns)));
}

struct lines top_view(const Wire__Status *status, const struct timeline *timeline, uint64_t span_ms, size_t columns)
{
    size_t cells = columns > DEVICE_COLUMNS ? columns - DEVICE_COLUMNS : 0;
    uint64_t now_ms = realtime_ms();
    struct lines lines = {0};

    lines_add(&lines, clip(summary(status), columns));
    lines_add(&lines, paint(COLOUR_DIM, clip(column_titles(span_ms, cells), columns)));
    if (status->n_gpus == 0)
        lines_add(&lines, clip("This host has no AMD GPU.", columns));
    for (size_t i = 0; i < status->n_gpus; i++) {
        const Wire__Unit *device = status->gpus[i];

        if (i == 0 || strcmp(device->pci, status->gpus[i - 1]->pci) != 0) {
            lines_add(&lines, gpu_line(status, device, columns));
            add_sensors(&lines, device->sensors, columns);
        }
        lines_add(&lines, device_line(device, timeline_draw(timeline, device, now_ms, span_ms, cells), columns));
        add_processes(&lines, &status->gpus[i], columns);
    }
    add_remarks(&lines, status, columns);
    return lines;
}
