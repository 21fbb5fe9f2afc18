#include "daemon/host/gpu/reset.h"

#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

enum {
    LOG_RECORD_SIZE = 8192,
    FIRST_USER_PRIORITY = 8, /* what programs write to the log never has the kernel's facility, 0 */
};

/* After the driver's prefix, as fnmatch patterns. They are anchored, since other messages quote names that tenants
 * choose. */
static const struct {
    const char *pattern;
    enum reset_kind kind;
} messages[] = {
    /* amdgpu_device_gpu_recover. The last is the only word of a reset that failed early, or for too many bad pages. */
    {"GPU reset(*) succeeded*", RESET_SUCCEEDED},
    {"GPU reset(*) failed*", RESET_FAILED},
    {"GPU reset end with ret*", RESET_HIVE_FAILED},
    /* drm_dev_wedged_event, set_queue_as_reset, amdgpu_job_timedout */
    {"\\[drm] device wedged, but *", RESET_OF_QUEUE},
    {"queue id * is reset*", RESET_OF_QUEUE},
    {"ring * timeout, but soft recovered*", RESET_OF_QUEUE},
    /* smu_resume */
    {"SMU is resumed successfully*", RESET_RESUMED},
    /* amdgpu_ras.c, and ras/ in Linux 7.3. Some begin with an event's number. These only prompt a reading of the
     * counts, so they need no anchor. Corrected errors are left out: a reading logs those, and would prompt the next.
     */
    {"*[Uu]ncorrectable hardware error*", RESET_RAS},
    {"*deferred hardware error*", RESET_RAS},
    {"*[Pp]oison is c*", RESET_RAS},
    {"Saved * pages to EEPROM*", RESET_RAS},
};

int reset_log_open(const char *root, uint64_t position, struct reset_log *log, struct error *error)
{
    struct reset_event event;

    *log = (struct reset_log){file_open(O_RDONLY | O_NONBLOCK, "%s/dev/kmsg", root), position};
    if (log->fd < 0)
        return error_set(error, log->fd, "cannot open %s/dev/kmsg: %m; it takes CAP_SYSLOG", root);
    /* A seek would not tell the number of the last record. */
    while (!position && reset_log_next(log, &event))
        continue;
    return 0;
}

static bool skip(char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;

    *text += found ? strlen(prefix) : 0;
    return found;
}

/* "amdgpu 0000:05:00.0: amdgpu: GPU reset(1) succeeded!" */
static enum reset_kind kind_of(char *text, char pci[PCI_ADDRESS_SIZE])
{
    /* kgd2kfd_device_init, whether it succeeds or not */
    if (skip(&text, "kfd kfd: "))
        return strstr(text, "added device") || strstr(text, "NOT added") ? RESET_KFD_DEVICE : RESET_NONE;

    char *message = skip(&text, "amdgpu ") ? strstr(text, ": ") : NULL;
    if (!message)
        return RESET_NONE;
    *message = '\0';
    message += 2;
    skip(&message, "amdgpu: ");
    for (size_t i = 0; i < COUNT_OF(messages); i++)
        if (fnmatch(messages[i].pattern, message, 0) == 0)
            return pci_address_parse(text, pci) == 0 ? messages[i].kind : RESET_NONE;
    return RESET_NONE;
}

static uint64_t next_field(char **fields)
{
    const char *field = strsep(fields, ",");

    return field ? strtoull(field, NULL, 10) : 0;
}

/* "6,812,9041,-;TEXT": the priority, the record's number, and microseconds. */
static void take_record(struct reset_log *log, char *record, struct reset_event *event)
{
    char *fields = strsep(&record, ";");
    uint64_t priority = next_field(&fields);
    uint64_t number = next_field(&fields);

    if (!record || number < log->position)
        return;
    event->missed = number > log->position;
    event->time_ms = next_field(&fields) / 1000;
    log->position = number + 1;
    if (priority < FIRST_USER_PRIORITY)
        event->kind = kind_of(record, event->pci);
}

bool reset_log_next(struct reset_log *log, struct reset_event *event)
{
    char record[LOG_RECORD_SIZE];

    for (*event = (struct reset_event){0}; !event->missed && !event->kind;) {
        ssize_t length = read(log->fd, record, sizeof(record) - 1);
        /* EPIPE: records were overwritten unread, and the next read goes on after them. */
        if (length < 0 && (errno == EPIPE || errno == EINTR))
            continue;
        if (length <= 0)
            return false;
        record[length] = '\0';
        take_record(log, record, event);
    }
    return true;
}
