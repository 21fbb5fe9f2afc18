#include "daemon/policy/health/health.h"

/* A count that has fallen has started again from zero. */
static void judge_errors(struct health_record *record, uint64_t errors, struct health_faults *faults)
{
    faults->new_errors = errors < record->errors ? errors : errors - record->errors;
    record->errors = errors;
    record->pages_expected |= faults->new_errors > 0;
}

/* The driver retires pages some time after their error, at the latest as it unloads. */
static void judge_pages(struct health_record *record, uint64_t pages, uint64_t max_pages, struct health_faults *faults)
{
    /* A driver that cannot read the EEPROM lists no page, and the next one lists them all again. */
    if (pages == 0 && record->knows_pages)
        return;
    if (record->knows_pages && pages > record->pages) {
        faults->new_pages = record->pages_expected || record->errors ? 0 : pages - record->pages;
        record->pages_expected = false;
    }
    faults->too_many_pages = pages > max_pages && pages > record->excess_pages;
    if (faults->too_many_pages || pages < record->excess_pages)
        record->excess_pages = pages;
    record->knows_pages = true;
    record->pages = pages;
}

bool health_judge(struct health_record *record, const struct health_reading *reading, uint64_t max_pages,
                  struct health_faults *faults)
{
    bool new_load = (reading->has_errors || reading->has_pages) && reading->load != record->load;

    *faults = (struct health_faults){0};
    if (new_load) {
        record->load = reading->load;
        record->errors = 0;
    }
    if (reading->has_errors)
        judge_errors(record, reading->errors, faults);
    if (reading->has_pages)
        judge_pages(record, reading->pages, max_pages, faults);
    if (new_load && reading->has_pages && !faults->new_errors)
        record->pages_expected = false;
    faults->unreadable = reading->unreadable && reading->for_grant && !record->unreadable;
    record->unreadable = reading->unreadable && (record->unreadable || reading->for_grant);

    bool faulty = faults->new_errors || faults->new_pages || faults->too_many_pages || faults->unreadable;
    record->drained |= faulty;
    return faulty;
}
