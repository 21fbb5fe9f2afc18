#include "client/cli/status/status_text.h"

#include "client/cli/status/process_text.h"
#include "client/cli/status/waiting_text.h"
#include "client/ipc/words.h"
#include "client/output/describe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum column {
    COLUMN_GPU,
    COLUMN_NAME,
    COLUMN_PCI,
    COLUMN_STATE,
    COLUMN_MEMORY,
    COLUMN_CLEANING,
    COLUMN_ISOLATION,
    COLUMN_COUNT
};

enum {
    GAP = 2,
    BOOKINGS_SHOWN = 12,
    NAME_COLUMNS_MIN = 8,
    PROCESSES_SHOWN = 8,
    LIST_INDENT = 5
};

/* One device, or neighbouring partitions whose rows would be the same. */
struct row {
    const Wire__Unit *device;
    Wire__Unit *const *devices; /* from that one on */
    size_t count;
    const char *cells[COLUMN_COUNT];
};

struct table {
    struct row *rows;
    size_t count;
    size_t widths[COLUMN_COUNT];
};

static const struct row heading = {.cells = {"GPU", "NAME", "PCI", "STATE", "MEMORY", "CLEANING", "ISOLATION"}};

static bool same_text(const char *a, const char *b)
{
    return strcmp(a ? a : "", b ? b : "") == 0;
}

static bool same_leases(const Wire__Unit *a, const Wire__Unit *b)
{
    if (a->n_leases != b->n_leases)
        return false;
    for (size_t i = 0; i < a->n_leases; i++)
        if (a->leases[i]->id != b->leases[i]->id)
            return false;
    return true;
}

static bool shares_row(const Wire__Unit *previous, const Wire__Unit *device)
{
    return same_text(previous->pci, device->pci) && previous->partition + 1 == device->partition &&
           previous->state == device->state && previous->held_for == device->held_for &&
           same_text(previous->reason, device->reason) && previous->cleaning == device->cleaning &&
           previous->dirty == device->dirty && previous->isolation == device->isolation &&
           same_leases(previous, device) && same_processes(previous, device);
}

static const char *short_pci(const char *pci)
{
    static const char usual_domain[] = "0000:";

    return strncmp(pci, usual_domain, strlen(usual_domain)) == 0 ? pci + strlen(usual_domain) : pci;
}

static bool is_open(const Wire__Unit *device)
{
    return device->mode == WIRE__UNIT__MODE__OPEN && device->has_render_minor;
}

static bool is_ready_but_dirty(const Wire__Unit *device)
{
    return device->dirty && device->state == WIRE__UNIT__STATE__READY && device->mode == WIRE__UNIT__MODE__MANAGED;
}

static struct row make_row(const Wire__Status *status, size_t first, size_t last)
{
    const Wire__Unit *device = status->gpus[first];
    bool begins_gpu = first == 0 || !same_text(status->gpus[first - 1]->pci, device->pci);
    struct row row = {.device = device, .devices = &status->gpus[first], .count = last - first + 1};

    row.cells[COLUMN_GPU] = first == last ? device->id : format("%s-%s", device->id, status->gpus[last]->id);
    row.cells[COLUMN_NAME] = begins_gpu ? describe_name(device) : "";
    row.cells[COLUMN_PCI] = begins_gpu ? short_pci(device->pci) : "";
    row.cells[COLUMN_STATE] = format("%s%s", describe_state(device), is_ready_but_dirty(device) ? "*" : "");
    row.cells[COLUMN_MEMORY] = begins_gpu ? describe_memory(status, device) : "";
    row.cells[COLUMN_CLEANING] = device_cleaning_word(device->cleaning);
    row.cells[COLUMN_ISOLATION] =
        device->isolation == WIRE__UNIT__ISOLATION__UNSUPPORTED ? "-" : device_isolation_word(device->isolation);
    return row;
}

static void widen(struct table *table, const struct row *row)
{
    for (size_t column = 0; column < COLUMN_COUNT; column++) {
        size_t width = text_columns(safe(row->cells[column]));

        if (width > table->widths[column])
            table->widths[column] = width;
    }
}

/* On a narrow terminal the name is shortened. */
static void fit(struct table *table, size_t columns)
{
    size_t others = 0;

    for (size_t column = 0; column < COLUMN_COUNT; column++)
        if (column != COLUMN_NAME)
            others += table->widths[column] + GAP;

    size_t room = columns > others + NAME_COLUMNS_MIN ? columns - others : NAME_COLUMNS_MIN;
    if (table->widths[COLUMN_NAME] > room)
        table->widths[COLUMN_NAME] = room;
}

static struct table make_table(const Wire__Status *status)
{
    struct table table = {.rows = must(calloc(status->n_gpus, sizeof(struct row)))};

    widen(&table, &heading);
    for (size_t first = 0, last = 0; first < status->n_gpus; first = ++last) {
        while (last + 1 < status->n_gpus && shares_row(status->gpus[last], status->gpus[last + 1]))
            last++;
        table.rows[table.count] = make_row(status, first, last);
        widen(&table, &table.rows[table.count++]);
    }
    fit(&table, output_columns());
    return table;
}

static void print_cells(const struct table *table, const struct row *row)
{
    for (size_t column = 0; column < COLUMN_COUNT; column++) {
        bool last = column + 1 == COLUMN_COUNT;
        const char *cell = last ? row->cells[column] : pad(row->cells[column], table->widths[column]);
        enum colour colour = row->device ? COLOUR_PLAIN : COLOUR_BOLD;

        if (row->device && column == COLUMN_STATE)
            colour = state_colour(row->device);
        printf("%s%*s", paint(colour, cell), last ? 0 : GAP, "");
    }
    putchar('\n');
}

static void print_labelled(enum colour colour, const char *label, const char *text, size_t indent)
{
    printf("%s", paint(colour, label));
    print_wrapped(stdout, text, text_columns(label), indent, output_columns());
}

static const char *describe_power(const Wire__Power *power)
{
    const char *text = format("stable power (%s) held by %s", power_level_word(power->level),
                              user_name(power->has_uid, power->uid, power->user));

    if (power->applied && *power->applied)
        text = format("%s: %s", text, power->applied);
    if (power->overridden && *power->overridden)
        text = format("%s; another program has since set %s", text, power->overridden);
    return text;
}

static void print_processes(const struct row *row, const char *bullet)
{
    const Wire__Unit *device = row->device;
    size_t shown = device->n_processes < PROCESSES_SHOWN ? device->n_processes : PROCESSES_SHOWN;
    const char *others = describe_other_processes(device, shown);

    for (size_t i = 0; i < shown; i++)
        print_labelled(COLOUR_PLAIN, bullet, describe_process(row->devices, row->count, device->processes[i]),
                       strlen(bullet));
    if (others)
        print_labelled(COLOUR_PLAIN, bullet, others, strlen(bullet));
}

static void print_details(const Wire__Status *status, const struct row *row, size_t indent)
{
    const Wire__Unit *device = row->device;
    const char *bullet = format("%*s- ", (int)indent, "");

    for (size_t i = 0; i < device->n_leases; i++)
        print_labelled(COLOUR_PLAIN, bullet, describe_lease(device->leases[i]), strlen(bullet));
    if (describe_hold(status, device))
        print_labelled(COLOUR_PLAIN, bullet, describe_hold(status, device), strlen(bullet));
    if (is_open(device) && device->state == WIRE__UNIT__STATE__LEASED)
        print_labelled(COLOUR_PLAIN, bullet, "it is open, so the lease keeps nobody out", strlen(bullet));
    if (device->reason && *device->reason)
        print_labelled(COLOUR_PLAIN, bullet, device->reason, strlen(bullet));
    if (device->power && *row->cells[COLUMN_PCI])
        print_labelled(COLOUR_PLAIN, bullet, describe_power(device->power), strlen(bullet));
    print_processes(row, format("%*s", (int)strlen(bullet), ""));
}

static void print_table(const Wire__Status *status)
{
    struct table table = make_table(status);

    print_cells(&table, &heading);
    for (size_t i = 0; i < table.count; i++) {
        print_cells(&table, &table.rows[i]);
        print_details(status, &table.rows[i], table.widths[COLUMN_GPU] + GAP);
    }
    free(table.rows);
}

/* A GPU that has only a serial number is listed with `all`. */
static void print_health(const Wire__Status *status, bool all)
{
    bool any = false;

    for (size_t i = 0; i < status->n_gpus; i++) {
        const Wire__Unit *device = status->gpus[i];
        const char *serial = device->serial ? format(" (serial %s)", device->serial) : "";

        if ((i > 0 && same_text(status->gpus[i - 1]->pci, device->pci)) || !(device->health || (all && *serial)))
            continue;
        if (!any)
            printf("\n%s\n", paint(COLOUR_BOLD, "Health"));
        any = true;
        print_labelled(COLOUR_PLAIN, "   - ",
                       format("GPU %.*s%s: %s", (int)strcspn(device->id, "."), device->id, serial,
                              device->health ? describe_health(device->health) : "no memory errors are counted"),
                       LIST_INDENT);
    }
}

static void print_endings(const Wire__Status *status)
{
    if (status->n_ended > 0)
        printf("\n%s\n", paint(COLOUR_YELLOW, "Ended since you last looked"));
    for (size_t i = 0; i < status->n_ended; i++) {
        const Wire__Ending *ending = status->ended[i];

        print_labelled(COLOUR_PLAIN, "   - ",
                       format("your %s lease %" PRIu64 " of %s%s, at %s: %s", lease_kind_word(ending->kind),
                              ending->lease, ending->gpus, ending->note ? format(" (\"%s\")", ending->note) : "",
                              clock_time(ending->ended_at), ending->reason),
                       LIST_INDENT);
    }
}

static void print_bookings(const Wire__Status *status, bool all)
{
    size_t shown = all || status->n_bookings <= BOOKINGS_SHOWN ? status->n_bookings : BOOKINGS_SHOWN;

    if (status->n_bookings > 0)
        printf("\n%s\n", paint(COLOUR_BOLD, "Booked"));
    for (size_t i = 0; i < shown; i++)
        print_labelled(COLOUR_PLAIN, "   - ", describe_booking(status->bookings[i]), LIST_INDENT);
    if (shown < status->n_bookings)
        printf("     and %zu more, which `gpuvalet status --all` lists\n", status->n_bookings - shown);
}

static void print_refusals(const Wire__Status *status)
{
    if (status->n_refusals > 0)
        printf("\n%s\n", paint(COLOUR_BOLD, "Refused lately"));
    for (size_t i = 0; i < status->n_refusals; i++) {
        const Wire__Refusal *refusal = status->refusals[i];
        const char *times = refusal->count > 1 ? format(", %" PRIu64 " times", refusal->count) : "";

        print_labelled(COLOUR_PLAIN, "   - ",
                       format("%s to %s's %s (pid %u), %s ago%s: %s", refusal->device,
                              user_name(true, refusal->uid, refusal->user), refusal->command, refusal->pid,
                              time_since(refusal->last_at), times, refusal->explanation),
                       LIST_INDENT);
    }
}

static const char *cleaning_note(const Wire__Unit *device)
{
    if (!device->cleaning_reason || !*device->cleaning_reason)
        return NULL;
    return format("no firmware cleaning: %s", device->cleaning_reason);
}

/* A failed canary needs no note: it is already shown as the reason for a quarantine or for the cleaning level. */
static const char *canary_note(const Wire__Unit *device)
{
    const Wire__Canary *canary = device->canary;

    if (canary && canary->verdict == WIRE__CANARY__VERDICT__VERIFIED)
        return device->mode == WIRE__UNIT__MODE__OPEN ? "cleaning was verified by a canary while nobody used it"
                                                      : "cleaning is verified by a canary";
    if (canary && canary->verdict == WIRE__CANARY__VERDICT__INCONCLUSIVE)
        return format("the check of cleaning was inconclusive: %s", canary->detail ? canary->detail : "no reason");
    return NULL;
}

static const char *stranded_note(const Wire__Unit *device)
{
    const char *text = describe_stranded(device);

    return text ? format("%s; an admin can rebind the driver to free it, then run `gpuvalet clean`", text) : NULL;
}

/* "0, 1": the GPUs with the same note as `first`, or NULL where one before it has that too. */
static const char *gpus_with_note(const Wire__Status *status, size_t first, const char *(*note_of)(const Wire__Unit *))
{
    const char *note = note_of(status->gpus[first]);
    const char *numbers = NULL;
    const char *last_pci = NULL;

    for (size_t i = 0; note && i < status->n_gpus; i++) {
        const Wire__Unit *device = status->gpus[i];

        if (device->mode == WIRE__UNIT__MODE__IGNORE || !device->has_render_minor || same_text(device->pci, last_pci) ||
            !same_text(note_of(device), note))
            continue;
        if (i < first)
            return NULL;
        numbers =
            format("%s%s%.*s", numbers ? numbers : "", numbers ? ", " : "", (int)strcspn(device->id, "."), device->id);
        last_pci = device->pci;
    }
    return numbers;
}

static void print_remark(bool *any, enum colour colour, const char *label, const char *text)
{
    if (!*any)
        putchar('\n');
    *any = true;
    print_labelled(colour, label, text, GAP);
}

static bool is_warned_of(const Wire__Status *status, const char *text)
{
    for (size_t i = 0; i < status->n_warnings; i++)
        if (strstr(status->warnings[i], text))
            return true;
    return false;
}

static bool any_device(const Wire__Status *status, bool (*matches)(const Wire__Unit *))
{
    for (size_t i = 0; i < status->n_gpus; i++)
        if (matches(status->gpus[i]))
            return true;
    return false;
}

static void print_remarks(const Wire__Status *status)
{
    bool any = false;

    if (any_device(status, is_ready_but_dirty))
        print_remark(&any, COLOUR_PLAIN, "* ", "not cleaned: it may hold an earlier user's data");
    if (any_device(status, is_open))
        print_remark(&any, COLOUR_PLAIN, "Note: ", "anyone may use an open GPU, with or without a lease");
    for (size_t i = 0; i < status->n_gpus; i++) {
        const char *numbers = gpus_with_note(status, i, cleaning_note);

        if (numbers && !is_warned_of(status, status->gpus[i]->cleaning_reason))
            print_remark(&any, COLOUR_PLAIN, "Note: ", format("GPU %s: %s", numbers, cleaning_note(status->gpus[i])));
    }
    for (size_t i = 0; i < status->n_gpus; i++) {
        const char *numbers = gpus_with_note(status, i, canary_note);

        if (numbers)
            print_remark(&any, COLOUR_PLAIN, "Note: ", format("GPU %s: %s", numbers, canary_note(status->gpus[i])));
    }
    for (size_t i = 0; i < status->n_gpus; i++) {
        const char *numbers = gpus_with_note(status, i, stranded_note);

        if (numbers)
            print_remark(&any, COLOUR_YELLOW,
                         "Warning: ", format("GPU %s: %s", numbers, stranded_note(status->gpus[i])));
    }
    if (!status->enforcing && !is_warned_of(status, "Enforce=no"))
        print_remark(&any, COLOUR_PLAIN, "Note: ", "leases are only recorded; nobody is kept out (Enforce=no)");
    for (size_t i = 0; i < status->n_warnings; i++)
        print_remark(&any, COLOUR_YELLOW, "Warning: ", status->warnings[i]);
}

void print_status(const Wire__Status *status, bool all)
{
    if (status->n_gpus > 0)
        print_table(status);
    else
        printf("This host has no AMD GPU.\n");
    print_waiting(status, all);
    print_endings(status);
    print_bookings(status, all);
    print_refusals(status);
    print_health(status, all);
    print_remarks(status);
}
