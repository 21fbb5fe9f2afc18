#include "client/cli/status/waiting_text.h"

#include "client/output/describe.h"

#include <inttypes.h>
#include <string.h>

enum {
    SHORT_LINE = 10,
    SHOWN_OF_LONG_LINE = 5,
    USERS_COUNTED = 10,
    INDENT = 5
};

static void print_item(const char *label, const char *text)
{
    printf("%s", label);
    print_wrapped(stdout, text, strlen(label), strlen(label), output_columns());
}

static void print_obstacle(const Wire__Lease *lease)
{
    if (lease->obstacle && *lease->obstacle)
        print_item(format("%*s- ", INDENT, ""), lease->obstacle);
}

static bool same_user(const Wire__Lease *a, const Wire__Lease *b)
{
    return a->has_uid == b->has_uid && a->uid == b->uid && strcmp(a->user ? a->user : "", b->user ? b->user : "") == 0;
}

static void print_rest(Wire__Lease *const *leases, size_t count)
{
    const char *indent = format("%*s", INDENT, "");
    struct {
        const Wire__Lease *first;
        size_t count;
    } users[USERS_COUNTED];
    size_t user_count = 0;
    size_t uncounted = 0;

    for (size_t i = 0; i < count; i++) {
        size_t user = 0;

        while (user < user_count && !same_user(users[user].first, leases[i]))
            user++;
        if (user == user_count && user_count < USERS_COUNTED) {
            users[user_count].first = leases[i];
            users[user_count++].count = 0;
        }
        if (user < user_count)
            users[user].count++;
        else
            uncounted++;
    }
    print_item(indent, format("and %zu more, which `gpuvalet status --all` lists:", count));
    for (size_t i = 0; i < user_count; i++)
        print_item(indent, format("%zu of %s's, from place %u (lease %" PRIu64 ")", users[i].count,
                                  lease_user(users[i].first), users[i].first->place, users[i].first->id));
    if (uncounted > 0)
        print_item(indent, format("%zu of other users'", uncounted));
}

static void print_line(const char *title, Wire__Lease *const *leases, size_t count, bool all)
{
    size_t shown = all || count <= SHORT_LINE ? count : SHOWN_OF_LONG_LINE;

    if (count > 0)
        printf("\n%s\n", paint(COLOUR_BOLD, title));
    for (size_t i = 0; i < shown; i++) {
        print_item(format("%3zu. ", leases[i]->has_place ? leases[i]->place : i + 1), describe_waiting(leases[i]));
        print_obstacle(leases[i]);
    }
    if (shown < count)
        print_rest(leases + shown, count - shown);
}

void print_waiting(const Wire__Status *status, bool all)
{
    size_t outside = 0;

    while (outside < status->n_waiting && !status->waiting[outside]->waits_inside)
        outside++;
    print_line("Waiting", status->waiting, outside, all);
    if (outside < status->n_waiting)
        print_line("Waiting inside reservations", status->waiting + outside, status->n_waiting - outside, all);
}

const char *describe_hold(const Wire__Status *status, const Wire__Unit *device)
{
    for (size_t i = 0; device->has_held_for && i < status->n_waiting; i++) {
        const Wire__Lease *lease = status->waiting[i];

        if (lease->id == device->held_for)
            return format("held for %s, who wants %s (lease %" PRIu64 ")", lease_user(lease),
                          lease->wants ? lease->wants : "a GPU", lease->id);
    }
    return NULL;
}
