#include "client/cli/status/timeline.h"

#include "client/output/describe.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    STRETCHES_MAX = 4096
};

/* A period in one state or lease, which lasts until the next stretch begins. */
struct stretch {
    uint64_t from_ms;
    uint64_t lease;
    char mark;
    enum colour colour;
};

struct track {
    char *pci;
    int64_t partition;
    struct stretch *stretches;
    size_t count;
};

static int64_t partition_of(const Wire__Unit *device)
{
    return device->has_partition ? (int64_t)device->partition : -1;
}

static struct track *find_track(const struct timeline *timeline, const Wire__Unit *device)
{
    for (size_t i = 0; i < timeline->count; i++)
        if (timeline->tracks[i].partition == partition_of(device) && strcmp(timeline->tracks[i].pci, device->pci) == 0)
            return &timeline->tracks[i];
    return NULL;
}

static struct track *add_track(struct timeline *timeline, const Wire__Unit *device)
{
    timeline->tracks = must(reallocarray(timeline->tracks, timeline->count + 1, sizeof(struct track)));
    timeline->tracks[timeline->count] =
        (struct track){.pci = must(strdup(device->pci)), .partition = partition_of(device)};
    return &timeline->tracks[timeline->count++];
}

static char state_mark(const Wire__Unit *device)
{
    switch (device->mode == WIRE__UNIT__MODE__IGNORE ? WIRE__UNIT__STATE__OFFLINE : device->state) {
    case WIRE__UNIT__STATE__READY:
        return '.';
    case WIRE__UNIT__STATE__QUARANTINED:
        return '!';
    case WIRE__UNIT__STATE__OCCUPIED:
        return '?';
    case WIRE__UNIT__STATE__OFFLINE:
        return '_';
    default:
        return '~';
    }
}

static struct stretch present_stretch(const Wire__Unit *device, uint64_t now_ms)
{
    static const enum colour user_colours[] = {COLOUR_CYAN, COLOUR_MAGENTA, COLOUR_BLUE, COLOUR_GREEN, COLOUR_YELLOW};

    if (device->n_leases == 0) {
        char mark = state_mark(device);

        return (struct stretch){.from_ms = device->has_since_at ? device->since_at : now_ms,
                                .mark = mark,
                                .colour = mark == '.' ? COLOUR_DIM : state_colour(device)};
    }

    const Wire__Lease *lease = device->leases[0];
    unsigned char initial = (unsigned char)lease_user(lease)[0];
    return (struct stretch){.from_ms = lease->has_since_at ? lease->since_at : now_ms,
                            .lease = lease->id,
                            .mark = isalpha(initial) ? (char)tolower(initial) : '#',
                            .colour = user_colours[lease->uid % (sizeof(user_colours) / sizeof(user_colours[0]))]};
}

static void extend_track(struct track *track, struct stretch stretch, uint64_t now_ms)
{
    const struct stretch *last = track->count > 0 ? &track->stretches[track->count - 1] : NULL;

    if (last && last->lease == stretch.lease && last->mark == stretch.mark)
        return;
    if (stretch.from_ms > now_ms || (last && stretch.from_ms <= last->from_ms))
        stretch.from_ms = now_ms;
    if (last && track->count == STRETCHES_MAX)
        memmove(track->stretches, track->stretches + 1, --track->count * sizeof(stretch));
    track->stretches = must(reallocarray(track->stretches, track->count + 1, sizeof(stretch)));
    track->stretches[track->count++] = stretch;
}

void timeline_record(struct timeline *timeline, const Wire__Status *status, uint64_t now_ms)
{
    for (size_t i = 0; i < status->n_gpus; i++) {
        const Wire__Unit *device = status->gpus[i];
        struct track *track = find_track(timeline, device);

        extend_track(track ? track : add_track(timeline, device), present_stretch(device, now_ms), now_ms);
    }
}

/* The last lease in that time, however short, else the last state. */
static const struct stretch *stretch_shown(const struct track *track, uint64_t from_ms, uint64_t to_ms)
{
    const struct stretch *shown = NULL;

    for (size_t i = track->count; i-- > 0;) {
        const struct stretch *stretch = &track->stretches[i];

        if (stretch->from_ms > to_ms)
            continue;
        if (stretch->lease)
            return stretch;
        if (!shown)
            shown = stretch;
        if (stretch->from_ms <= from_ms)
            break;
    }
    return shown;
}

const char *timeline_draw(const struct timeline *timeline, const Wire__Unit *device, uint64_t now_ms, uint64_t span_ms,
                          size_t cells)
{
    const struct track *track = find_track(timeline, device);
    uint64_t start_ms = now_ms > span_ms ? now_ms - span_ms : 0;
    char *marks = must(calloc(cells + 1, 1));
    enum colour colour = COLOUR_PLAIN;
    const char *drawn = "";
    size_t run = 0;

    for (size_t cell = 0; track && cell < cells; cell++) {
        const struct stretch *stretch =
            stretch_shown(track, start_ms + span_ms * cell / cells, start_ms + span_ms * (cell + 1) / cells);

        if (stretch && stretch->colour != colour) {
            drawn = format("%s%s", drawn, paint(colour, format("%.*s", (int)run, marks)));
            colour = stretch->colour;
            run = 0;
        }
        marks[run++] = stretch ? stretch->mark : ' ';
    }
    drawn = format("%s%s", drawn, paint(colour, format("%.*s", (int)run, marks)));
    free(marks);
    return drawn;
}

void timeline_free(struct timeline *timeline)
{
    for (size_t i = 0; i < timeline->count; i++) {
        free(timeline->tracks[i].pci);
        free(timeline->tracks[i].stretches);
    }
    free(timeline->tracks);
}
