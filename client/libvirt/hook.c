/* gpuvalet-libvirt-hook: leases the managed GPUs among a domain's PCI devices to that virtual machine.
 *
 * libvirt calls it at `prepare` before it takes any device from its driver, at `started` once QEMU runs, and at
 * `release` after it has given the devices back, which it also does when the start has failed. The lease lives as long
 * as libvirt's daemon until `started`, and then as long as QEMU, so a `release` that never comes leaks nothing. */
#include "client/ipc/feed.h"
#include "client/libvirt/domain.h"
#include "client/output/output.h"
#include "common/base/directory.h"
#include "common/base/file.h"
#include "common/probe/machine.h"

#include <gpuvalet.h>

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

/* It has NAME.pid for each domain's QEMU, and driver.pid for libvirtd or virtqemud. */
#define PID_DIRECTORY "/run/libvirt/qemu"

enum {
    GRANT_TIMEOUT_MS = 600000 /* the daemon gives up sooner; this is for one that has stopped answering */
};

struct vm {
    const char *name;
    struct domain domain;
};

static int refuse(const struct vm *vm, int status, const char *reason)
{
    say("VM %s cannot have its GPUs: %s", vm->name, reason);
    return status;
}

/* A VM with no GPU, though it may have a network card, never depends on the daemon. */
static bool may_have_gpu(const struct domain *domain)
{
    for (size_t i = 0; i < domain->hostdev_count; i++)
        if (!path_exists(GPU_SYSFS, "", domain->hostdevs[i]) || machine_has_gpu_at("", domain->hostdevs[i]))
            return true;
    return false;
}

static const Wire__Unit *find_managed(const Wire__Status *status, const char *pci)
{
    for (size_t i = 0; i < status->n_gpus; i++)
        if (strcmp(status->gpus[i]->pci, pci) == 0 && status->gpus[i]->mode == WIRE__UNIT__MODE__MANAGED)
            return status->gpus[i];
    return NULL;
}

/* Another VM may have given a GPU back to amdgpu so recently that the daemon has yet to see it. */
static bool is_out_of_date(const Wire__Status *status, const struct domain *domain)
{
    for (size_t i = 0; i < domain->hostdev_count; i++) {
        const Wire__Unit *device = find_managed(status, domain->hostdevs[i]);

        if (device && !device->has_render_minor && path_exists(GPU_SYSFS "/drm", "", device->pci))
            return true;
    }
    return false;
}

/* By address, which names all of a GPU's partitions. */
static int list_managed(const struct domain *domain, const char **addresses)
{
    struct feed feed;
    int r = feed_open(&feed, true, false);
    uint64_t deadline = deadline_after(ANSWER_TIMEOUT_MS);

    while (r == 0 && is_out_of_date(feed.status, domain) && deadline_left(deadline) > 0 &&
           poll(&(struct pollfd){.fd = feed_fd(&feed), .events = POLLIN}, 1, deadline_left(deadline)) > 0)
        feed_advance(&feed);
    *addresses = "";
    for (size_t i = 0; r == 0 && i < domain->hostdev_count; i++)
        if (find_managed(feed.status, domain->hostdevs[i]) && !strstr(*addresses, domain->hostdevs[i]))
            *addresses = format("%s%s%s", *addresses, **addresses ? "," : "", domain->hostdevs[i]);
    feed_close(&feed);
    return r;
}

static int acquire(const struct vm *vm, const char *addresses, uint32_t pid, struct gpuvalet_lease **lease)
{
    struct gpuvalet_request *request;
    int r = gpuvalet_request_new(&request);

    if (r == 0)
        r = gpuvalet_request_set_key(request, vm->domain.uuid);
    if (r == 0)
        r = gpuvalet_request_set_vm(request, vm->name, pid);
    if (r == 0)
        r = gpuvalet_request_set_gpus(request, addresses);
    if (r == 0) {
        gpuvalet_request_set_wait(request, 0); /* which still waits out a hand-over */
        r = gpuvalet_lease_start(GPUVALET_VM, request, lease);
    }
    gpuvalet_request_free(request);
    return r < 0 ? r : gpuvalet_lease_wait(*lease, GRANT_TIMEOUT_MS);
}

/* For as long as the process in that pid file lives. A lease that the VM has already passes to that process. */
static int lease_gpus(const struct vm *vm, const char *process)
{
    struct gpuvalet_lease *lease = NULL;
    const char *addresses;
    uint64_t pid = 0;
    int r = list_managed(&vm->domain, &addresses);

    if (r < 0)
        return refuse(vm, exit_status_of(r), client_error());
    if (!*addresses)
        return EX_OK;
    r = file_read_number(&pid, PID_DIRECTORY "/%s.pid", process);
    if (r < 0)
        return refuse(vm, EX_NOINPUT,
                      format("cannot read " PID_DIRECTORY "/%s.pid: %s. Only qemu:///system can pass a GPU through",
                             process, strerror(-r)));
    r = acquire(vm, addresses, (uint32_t)pid, &lease);
    if (r < 0) {
        int status = refuse(vm, exit_status_of(r), gpuvalet_error());

        gpuvalet_lease_free(lease);
        return status;
    }
    gpuvalet_lease_detach(lease);
    return EX_OK;
}

static int release_gpus(const struct vm *vm)
{
    int r = gpuvalet_release_by_key(vm->domain.uuid, ANSWER_TIMEOUT_MS, NULL);

    return r == -ENOENT ? 0 : r;
}

/* A start that failed while the daemon was away may have left a lease, perhaps of other GPUs. */
static int on_prepare(const struct vm *vm)
{
    int r = release_gpus(vm);

    return r < 0 ? refuse(vm, exit_status_of(r), gpuvalet_error()) : lease_gpus(vm, "driver");
}

static int on_started(const struct vm *vm)
{
    return lease_gpus(vm, vm->name);
}

/* libvirt shows a hook's output only when the hook fails. */
static int on_release(const struct vm *vm)
{
    if (release_gpus(vm) < 0)
        syslog(LOG_WARNING, "the lease of VM %s is left to end by itself: %s", safe(vm->name), gpuvalet_error());
    return EX_OK;
}

int main(int argc, char **argv)
{
    static struct vm vm;
    struct error error;

    if (argc != 5 || isatty(STDIN_FILENO))
        usage_error("only libvirt runs gpuvalet-libvirt-hook, with four arguments and a domain's XML on standard "
                    "input; see gpuvalet-libvirt-hook(8)");
    int (*serve)(const struct vm *) = strcmp(argv[2], "prepare") == 0   ? on_prepare
                                      : strcmp(argv[2], "started") == 0 ? on_started
                                      : strcmp(argv[2], "release") == 0 ? on_release
                                                                        : NULL;
    /* libvirt would kill a running VM for a failure at `reconnect`, and takes any output at `restore` for new XML. */
    if (!serve)
        return EX_OK;
    openlog("gpuvalet-libvirt-hook", 0, LOG_USER);
    vm.name = argv[1];
    if (domain_read(stdin, &vm.domain, &error) < 0) {
        say("cannot tell which GPUs VM %s has: %s", vm.name, error.text);
        return EX_DATAERR;
    }

    int status = may_have_gpu(&vm.domain) ? serve(&vm) : EX_OK;
    scratch_free();
    return status;
}
