/* bench-gate: opens and closes /dev/null with the gate attached and without it. It takes the gate down, so it is for
 * the guest alone, with the daemon stopped. */
#include "daemon/host/gate/gate.h"
#include "common/base/clock.h"
#include "common/base/scope.h"
#include "daemon/host/process/cgroup.h"
#include "tests/bench/rounds.h"

#include <bpf/bpf.h>
#include <fcntl.h>

enum {
    OPENS = 20 /* in one sample, as an emulated clock is slow */
};

static int program, cgroup_root, attachment;

static uint64_t sample_open(void *unused)
{
    uint64_t start = monotonic_ns();

    (void)unused;
    for (int i = 0; i < OPENS; i++)
        close((int)must(open("/dev/null", O_RDWR), "open /dev/null"));
    return (monotonic_ns() - start) / OPENS;
}

static void attach(void *unused)
{
    (void)unused;
    attachment = (int)must(bpf_link_create(program, cgroup_root, BPF_CGROUP_DEVICE, NULL), "attach the gate");
}

static void detach(void *unused)
{
    (void)unused;
    must(bpf_link_detach(attachment), "detach the gate");
    close(attachment);
}

int main(void)
{
    const struct contender contenders[] = {{sample_open, NULL, attach}, {sample_open, NULL, detach}};
    struct bpf_link_info link = {0};
    struct error error;

    if (access("/opt/gpuvalet/machine", F_OK) < 0)
        errx(64, "this takes the gate down, and runs only in the guest: use ./dev bench gate");
    cgroup_root = cgroup_open_root(&error);
    if (cgroup_root < 0)
        errx(1, "%s", error.text);
    attachment = (int)must(bpf_obj_get(GATE_PIN_DIRECTORY "/link"), "find the gate");
    must(bpf_obj_get_info_by_fd(attachment, &link, &(__u32){sizeof(link)}), "look at the gate");
    program = (int)must(bpf_prog_get_fd_by_id(link.prog_id), "find the gate's program");
    detach(NULL);
    rounds_run((struct plan){.rounds = 60, .warm_up = 5, .samples = 20}, contenders, COUNT_OF(contenders));
    return 0;
}
