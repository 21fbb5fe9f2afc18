#include "client/cli/status/process_text.h"

#include "client/output/describe.h"
#include "client/output/output.h"
#include "common/base/quantity.h"

static const Wire__Process *find_process(const Wire__Unit *device, uint32_t pid)
{
    for (size_t i = 0; i < device->n_processes; i++)
        if (device->processes[i]->pid == pid)
            return device->processes[i];
    return NULL;
}

bool same_processes(const Wire__Unit *a, const Wire__Unit *b)
{
    for (size_t i = 0; i < a->n_processes; i++)
        if (!find_process(b, a->processes[i]->pid))
            return false;
    return a->n_processes == b->n_processes && a->other_processes == b->other_processes;
}

const char *describe_process(Wire__Unit *const *devices, size_t count, const Wire__Process *process)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < count; i++) {
        const Wire__Process *there = find_process(devices[i], process->pid);

        bytes += there ? there->vram_bytes : 0;
    }
    return format("%s runs %s (pid %u), %s of VRAM", process->pod ? pod_name(process->pod) : process->user,
                  process->command, process->pid, size_format(bytes).text);
}

const char *describe_other_processes(const Wire__Unit *device, size_t shown)
{
    size_t count = device->n_processes - shown + device->other_processes;
    const char *noun = count == 1 ? "process" : "processes";

    if (count == 0)
        return NULL;
    return shown ? format("and %zu more %s", count, noun) : format("%zu %s of other users", count, noun);
}
