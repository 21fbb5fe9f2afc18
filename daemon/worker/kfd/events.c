#include "daemon/worker/kfd/events.h"

#include "daemon/worker/kfd/kfd_abi.h"
#include "daemon/worker/kfd/memory.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>

enum {
    MAILBOX_SIZE = 8
};

/* Nothing resets the event, so that every later wait sees it too. */
static int create_sticky_event(struct kfd *kfd, uint32_t type, uint32_t *id)
{
    struct kfd_ioctl_create_event_args create = {.event_type = type};
    int r = kfd_ioctl(kfd, AMDKFD_IOC_CREATE_EVENT, &create);

    *id = create.event_id;
    return r;
}

int events_open(struct kfd *kfd, struct error *error)
{
    assert(kfd->gpu_count > 0);

    struct memory mailboxes; /* the driver keeps them until we exit */
    int r = memory_allocate(&mailboxes, &kfd->gpus[0], MEMORY_CONTROL, (uint64_t)KFD_SIGNAL_EVENT_LIMIT * MAILBOX_SIZE,
                            error);

    if (r < 0)
        return r;
    r = memory_map_on(&mailboxes, UINT64_MAX);
    if (r < 0)
        return error_set(error, r, "cannot map KFD's events on every GPU: %m");
    kfd->mailboxes_address = mailboxes.address;

    /* The driver takes the mailboxes only as an argument of CREATE_EVENT. */
    struct kfd_ioctl_create_event_args first = {.event_page_offset = mailboxes.handle,
                                                .event_type = KFD_IOC_EVENT_SIGNAL};
    r = kfd_ioctl(kfd, AMDKFD_IOC_CREATE_EVENT, &first);
    if (r == 0)
        r = create_sticky_event(kfd, KFD_IOC_EVENT_MEMORY, &kfd->fault_event);
    if (r == 0)
        r = create_sticky_event(kfd, KFD_IOC_EVENT_HW_EXCEPTION, &kfd->reset_event);
    return r < 0 ? error_set(error, r, "cannot set up KFD's events: %m") : 0;
}

int event_create(struct kfd *kfd, struct signal_event *event, struct error *error)
{
    assert(kfd->mailboxes_address != 0);

    struct kfd_ioctl_create_event_args create = {.event_type = KFD_IOC_EVENT_SIGNAL, .auto_reset = 1};
    int r = kfd_ioctl(kfd, AMDKFD_IOC_CREATE_EVENT, &create);

    if (r < 0)
        return error_set(error, r, "cannot create a KFD event: %m");
    event->id = create.event_id;
    event->mailbox_address = kfd->mailboxes_address + (uint64_t)create.event_slot_index * MAILBOX_SIZE;
    return 0;
}

void event_set(const struct kfd *kfd, const struct signal_event *event)
{
    struct kfd_ioctl_set_event_args set = {.event_id = event->id};

    (void)kfd_ioctl(kfd, AMDKFD_IOC_SET_EVENT, &set);
}

void event_destroy(const struct kfd *kfd, struct signal_event *event)
{
    struct kfd_ioctl_destroy_event_args destroy = {.event_id = event->id};

    if (event->id != 0)
        (void)kfd_ioctl(kfd, AMDKFD_IOC_DESTROY_EVENT, &destroy);
    event->id = 0;
}

static int explain_fault(const struct kfd_hsa_memory_exception_data *fault, struct error *error)
{
    const char *kind = fault->failure.NotPresent  ? ", where nothing is mapped"
                       : fault->failure.ReadOnly  ? ", which is read-only"
                       : fault->failure.NoExecute ? ", which is not executable"
                                                  : "";

    if (fault->ErrorType != KFD_MEM_ERR_NO_RAS)
        return error_set(error, -EIO,
                         "the GPU reported a hardware memory error and stopped its queues; restart the lease");
    return error_set(error, -EFAULT,
                     "the GPU faulted at address 0x%" PRIx64 "%s, and stopped its queues; restart the lease",
                     (uint64_t)fault->va, kind);
}

static int explain_reset(const struct kfd_hsa_hw_exception_data *reset, struct error *error)
{
    return error_set(error, -EIO, "the GPU was reset after %s%s; restart the lease",
                     reset->reset_cause == KFD_HW_EXCEPTION_ECC ? "a memory error" : "a hang or on request",
                     reset->memory_lost ? ", and its memory is lost" : "");
}

/* An interrupt that comes while the waiter is already on its way out merges with the one that woke it. With one
 * waiter for one signal event that loses nothing, so there is no need for the event ages of KFD 1.14. */
int event_wait(const struct kfd *kfd, const struct signal_event *event, uint32_t timeout_ms, struct error *error)
{
    struct kfd_event_data data[] = {
        {.event_id = kfd->reset_event}, {.event_id = kfd->fault_event}, {.event_id = event ? event->id : 0}};
    struct kfd_ioctl_wait_events_args wait = {
        .events_ptr = (uintptr_t)data, .num_events = event ? 3 : 2, .timeout = timeout_ms};
    int r = kfd_ioctl(kfd, AMDKFD_IOC_WAIT_EVENTS, &wait);

    if (r < 0)
        return error_set(error, r, "cannot wait for the GPU: %m");
    /* The driver fills in only the events that were set. */
    if (data[0].hw_exception_data.gpu_id != 0)
        return explain_reset(&data[0].hw_exception_data, error);
    if (data[1].memory_exception_data.gpu_id != 0)
        return explain_fault(&data[1].memory_exception_data, error);
    if (wait.wait_result == KFD_IOC_WAIT_RESULT_TIMEOUT)
        return error_set(error, -ETIMEDOUT, "the GPU raised no interrupt within %u ms", timeout_ms);
    return 0;
}

uint64_t events_fault_address(const struct kfd *kfd)
{
    struct kfd_event_data data = {.event_id = kfd->fault_event};
    struct kfd_ioctl_wait_events_args wait = {.events_ptr = (uintptr_t)&data, .num_events = 1};

    return kfd_ioctl(kfd, AMDKFD_IOC_WAIT_EVENTS, &wait) < 0 ? 0 : data.memory_exception_data.va;
}

int events_check(const struct kfd *kfd, struct error *error)
{
    int r = event_wait(kfd, NULL, 0, error);

    return r == -ETIMEDOUT ? 0 : r;
}
