#include "daemon/host/holders/holders.h"

#include "common/base/scope.h"
#include "daemon/host/holders/clients.h"
#include "daemon/host/holders/doorbells.h"
#include "daemon/host/holders/memory_records.h"
#include "daemon/host/process/cgroup.h"
#include "daemon/host/process/user_name.h"

#include <inttypes.h>
#include <string.h>

#define AUTO_FREE_LIST __attribute__((cleanup(client_list_free)))

static bool has_filter(const struct holder_filter *filter)
{
    return filter->by_uid || filter->unit[0];
}

enum holder_kind holder_classify(const struct holder_search *search, const struct process *process)
{
    const struct holder_filter *filter = search->filter;

    if (process->helper)
        return HOLDER_HELPER;
    if (cgroup_holding(filter->cgroup_root, filter->cgroups, filter->cgroup_count, process->pid))
        return HOLDER_TENANTS;
    if (gate_exempts(search->gate, process))
        return HOLDER_MONITOR;
    if ((filter->by_uid && process->uid == filter->uid) || process_is_in(process, filter->unit))
        return HOLDER_TENANTS;
    return HOLDER_OTHER;
}

static struct holder *holder_of(const struct holders *holders, pid_t pid)
{
    for (size_t i = holders->count; i-- > 0;)
        if (holders->list[i].process.pid == pid)
            return &holders->list[i];
    return NULL;
}

/* -ESRCH when the process has gone. */
static int add_holder(const struct holder_search *search, struct holders *holders, pid_t pid, struct holder **holder)
{
    struct process process;

    *holder = holder_of(holders, pid);
    if (*holder)
        return 0;
    if (process_read(pid, &process) < 0)
        return -ESRCH;
    enum holder_kind kind = holder_classify(search, &process);
    /* An exiting process gives up its root directory before its files, and would pass for one in a container. */
    if (kind != HOLDER_MONITOR && process.uid == 0 && process_is_exiting(pid))
        return -ESRCH;
    struct holder *grown = reallocarray(holders->list, holders->count + 1, sizeof(*grown));
    if (!grown)
        return -ENOMEM;
    holders->list = grown;
    *holder = &grown[holders->count++];
    **holder = (struct holder){process, kind};
    return 0;
}

static bool opened_it_itself(const struct holder_search *search, const struct holder *holder)
{
    return holder->kind == HOLDER_HELPER ||
           (holder->kind == HOLDER_MONITOR && gate_saw_exempt_open(search->gate, &holder->process));
}

/* A tenant can put a descriptor into an exempt process, by running sudo, and keep a copy where /proc does not look.
 * So after a lease a monitor accounts only for files that it opened itself or that are older than the lease. */
static bool accounts_for(const struct holder_search *search, const struct holder *holder, const struct open_file *file)
{
    if (holder->kind != HOLDER_MONITOR || !has_filter(search->filter) || opened_it_itself(search, holder))
        return true;
    return file->client_id ? file->client_id <= search->filter->newest_client : search->filter->newest_client > 0;
}

/* Without the kernel's ids, all that one process has of one node counts as one file. */
static bool same_file(const struct open_file *a, const struct open_file *b)
{
    if (a->minor != b->minor)
        return false;
    return a->client_id && b->client_id ? a->client_id == b->client_id : a->pid == b->pid;
}

struct file_set {
    const struct open_file **files; /* distinct, and accounted for */
    size_t count;
};

static void count_file(struct file_set *counted, const struct open_file *file)
{
    for (size_t i = 0; i < counted->count; i++)
        if (same_file(counted->files[i], file))
            return;
    counted->files[counted->count++] = file;
}

static bool proc_scan_shows(const struct holder_search *search, const struct proc_scan *proc_scan, pid_t pid)
{
    for (size_t i = 0; i < proc_scan->count; i++)
        if (proc_scan->files[i].pid == pid && minor_reaches(search->gpu, search->partition, proc_scan->files[i].minor))
            return true;
    return false;
}

/* Counts the kernel's rows for files that a monitor or a helper has opened since the scan of /proc. */
static size_t count_new_opens(const struct holder_search *search, const struct proc_scan *proc_scan,
                              const struct client_list *rows)
{
    size_t count = 0;

    for (size_t i = 0; i < rows->count; i++) {
        struct holder holder;
        if (proc_scan_shows(search, proc_scan, rows->clients[i].pid) ||
            process_read(rows->clients[i].pid, &holder.process) < 0)
            continue;
        holder.kind = holder_classify(search, &holder.process);
        count += opened_it_itself(search, &holder);
    }
    return count;
}

/* The kernel's list is read after the scan of /proc and before each file is checked again, so every file counted is
 * one of its rows. */
static int match_rows(const struct holder_search *search, const struct proc_scan *proc_scan, struct holders *holders)
{
    AUTO_FREE_LIST struct client_list rows = {0};
    AUTO_FREE const struct open_file **files = (const struct open_file **)calloc(proc_scan->count + 1, sizeof(void *));
    struct file_set counted = {.files = files};
    int r = drm_clients_read(search->root, search->gpu, search->partition, &rows);

    if (!files || (r < 0 && (r != -ENOENT || search->gate->rules >= 0)))
        return files ? r : -ENOMEM;
    for (size_t i = 0; i < proc_scan->count; i++) {
        const struct open_file *file = &proc_scan->files[i];
        struct holder *holder;
        if (!minor_reaches(search->gpu, search->partition, file->minor) || !open_file_lasts(file))
            continue;
        r = add_holder(search, holders, file->pid, &holder);
        if (r == -ENOMEM)
            return r;
        if (r < 0 || !accounts_for(search, holder, file))
            continue;
        count_file(&counted, file);
        uint64_t id = file->client_id ? file->client_id : 1;
        holders->newest_client = id > holders->newest_client ? id : holders->newest_client;
    }
    size_t explained = counted.count + count_new_opens(search, proc_scan, &rows);
    holders->hidden = rows.count > explained ? (unsigned)(rows.count - explained) : 0;
    return 0;
}

static int find_drm_holders(const struct holder_search *search, struct proc_scan *proc_scan, struct holders *holders)
{
    AUTO_FREE_LIST struct client_list rows = {0};
    int r = drm_clients_read(search->root, search->gpu, search->partition, &rows);
    bool listed = r != -ENOENT;

    /* /proc alone misses a descriptor that is parked in a socket, and will do only where nobody is fenced. */
    if (!listed && search->gate->rules >= 0)
        return -ENOMEDIUM;
    /* The processes in /proc have nothing to do with a recorded tree's devices. */
    if ((r == 0 && rows.count == 0) || (!listed && search->root[0]))
        return 0;
    if (r == 0 || !listed)
        r = proc_scan_descriptors(proc_scan);
    if (r == 0)
        r = match_rows(search, proc_scan, holders);
    if (r < 0 || (listed && holders->hidden == 0))
        return r;
    r = proc_scan_the_rest(proc_scan);
    return r < 0 ? r : match_rows(search, proc_scan, holders);
}

static int find_kfd_holders(const struct holder_search *search, struct holders *holders)
{
    AUTO_FREE_LIST struct client_list processes = {0};
    int r = kfd_clients_read(search->root, search->partition, &processes);

    for (size_t i = 0; r == 0 && i < processes.count; i++) {
        struct holder *holder;
        r = add_holder(search, holders, processes.clients[i].pid, &holder);
        if (r == 0 && holder->kind == HOLDER_MONITOR && processes.clients[i].queues)
            holder->kind = HOLDER_WORKING;
        if (r == -ESRCH) {
            holders->exited++;
            r = 0;
        }
    }
    return r;
}

static int find_doorbells(const struct holder_search *search, struct holders *holders)
{
    int count = doorbells_count_kept(search->doorbell_directory, search->partition->gpu_id, &holders->doorbell_inode);

    holders->doorbells = count < 0 ? 0 : (unsigned)count;
    return count < 0 ? count : 0;
}

static int find_kept_vram(const struct holder_search *search, struct kept_vram *vram)
{
    AUTO_MEMORY_RECORDS struct memory_records records = {0};
    int r = memory_records_read(search->memory_directory, &records);

    if (r == 0)
        r = memory_records_drop_freed(&records);
    for (size_t b = 0; r == 0 && b < records.count; b++)
        for (size_t i = 0; r == 0 && i < records.list[b].count; i++) {
            const struct memory_entry *entry = &records.list[b].entries[i];
            if (!entry->gpu_id || entry->gpu_id != search->partition->gpu_id)
                continue;
            r = inodes_add(&vram->buffers, entry->inode);
            vram->bytes += entry->size;
            vram->lease = records.list[b].label.lease;
            vram->tenant = records.list[b].label.tenant;
        }
    return r;
}

int holders_find(const struct holder_search *search, struct proc_scan *proc_scan, struct holders *holders,
                 struct error *error)
{
    int r = find_drm_holders(search, proc_scan, holders);

    if (r == 0)
        r = find_kfd_holders(search, holders);
    /* Last, so that a worker that dies meanwhile is found either itself or by the dma-bufs that it gave away. */
    if (r == 0 && search->doorbell_directory)
        r = find_doorbells(search, holders);
    if (r == 0 && search->memory_directory && search->gate->rules >= 0)
        r = find_kept_vram(search, &holders->vram);
    if (r == -ENOMEDIUM)
        return error_set(error, r,
                         "cannot tell who has it open, as debugfs does not list its clients: boot without debugfs=off, "
                         "or see `gpuvalet doctor`");
    if (r < 0)
        return error_set(error, r, "cannot tell who has it open: %m");
    for (size_t i = 0; i < holders->count; i++)
        holders->of_kind[holders->list[i].kind]++;
    return 0;
}

void holders_free(struct holders *holders)
{
    free(holders->list);
    inodes_free(&holders->vram.buffers);
    *holders = (struct holders){0};
}

unsigned holders_named(const struct holders *holders)
{
    return holders->of_kind[HOLDER_WORKING] + holders->of_kind[HOLDER_TENANTS] + holders->of_kind[HOLDER_OTHER];
}

bool holders_block(const struct holders *holders)
{
    return holders_named(holders) + holders->hidden + holders->exited + holders->doorbells +
               holders->vram.buffers.count >
           0;
}

static uid_t user_of(const struct process *process)
{
    char slice[sizeof(process->slice)];
    uid_t uid = (uid_t)strtoul(process->slice + strcspn(process->slice, "0123456789"), NULL, 10);

    TEXT_FORMAT(slice, "user-%u.slice", uid);
    return uid != 0 && strcmp(slice, process->slice) == 0 ? uid : process->uid;
}

bool holders_are_one_user(const struct holders *holders, uid_t *uid)
{
    bool found = false;

    if (holders->of_kind[HOLDER_WORKING] || holders->hidden || holders->exited || holders->doorbells ||
        holders->vram.buffers.count)
        return false;
    for (const struct holder *holder = holders->list; holder < holders->list + holders->count; holder++) {
        if (holder->kind <= HOLDER_MONITOR)
            continue;
        if (found && *uid != user_of(&holder->process))
            return false;
        *uid = user_of(&holder->process);
        found = true;
    }
    return found;
}

static void describe_process(const struct process *process, char *text, size_t size)
{
    char user[USER_NAME_SIZE];

    user_name_quickly(process->uid, user);
    text_append(text, size, "%s%s (pid %d, %s)", text[0] ? ", " : "", process->command, process->pid, user);
}

static bool describe_keeper(struct inodes buffers, char *text, size_t size)
{
    struct process process;
    pid_t keeper = dmabufs_next_keeper(&buffers, 0);

    if (keeper <= 0 || process_read(keeper, &process) < 0)
        return false;
    describe_process(&process, text, size);
    return true;
}

static void describe_doorbell(uint64_t inode, char *text, size_t size)
{
    if (describe_keeper((struct inodes){.list = &inode, .count = 1}, text, size))
        text_append(text, size, " through a direct doorbell");
    else
        text_append(text, size, "a direct doorbell that no process shows, such as one parked in a socket");
}

static void describe_vram(const struct kept_vram *vram, char *text, size_t size)
{
    if (!describe_keeper(vram->buffers, text, size))
        text_append(text, size, "a descriptor that no process shows, such as one parked in a socket,");
    text_append(text, size, " through %" PRIu64 " MiB of VRAM from lease %" PRIu64, (vram->bytes + (1 << 20) - 1) >> 20,
                vram->lease);
}

void holders_describe(const struct holders *holders, char *text, size_t size)
{
    enum {
        NAMED_MAX = 5
    };
    unsigned named = 0;

    text[0] = '\0';
    for (size_t i = 0; i < holders->count; i++)
        if (holders->list[i].kind > HOLDER_MONITOR && named++ < NAMED_MAX)
            describe_process(&holders->list[i].process, text, size);
    if (named > NAMED_MAX)
        text_append(text, size, " and %u more", named - NAMED_MAX);
    if (named == 0 && holders->doorbells)
        describe_doorbell(holders->doorbell_inode, text, size);
    else if (named == 0 && holders->vram.buffers.count && !holders->exited) /* an exited context keeps its own VRAM */
        describe_vram(&holders->vram, text, size);
    else if (named == 0 && holders->hidden > holders->exited) /* each exited context holds a file */
        text_append(text, size, "a descriptor that no process shows, such as one parked in a socket%s",
                    holders->of_kind[HOLDER_MONITOR] ? ", or one that an exempt process inherited during the lease"
                                                     : "");
    else if (named == 0 && holders->exited)
        text_append(text, size, "a KFD context whose process has exited");
}

struct holder_filter holder_filter_of_user(uid_t uid)
{
    struct holder_filter filter = {.by_uid = true, .uid = uid};

    TEXT_FORMAT(filter.unit, "user-%u.slice", uid);
    return filter;
}
