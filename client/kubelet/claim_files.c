#include "client/kubelet/claim_files.h"

#include "client/kubelet/devices.h"
#include "client/kubelet/lease.h"
#include "client/output/output.h"
#include "client/output/report.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>

#define CDI_KIND DRIVER_NAME "/claim"

const char *claim_copy_path(const struct options *options, const char *uid)
{
    return format("%s/%s.claim", options->runtime_dir, uid);
}

const char *claim_receipt_path(const struct options *options, const char *uid)
{
    return format("%s/%s.receipt", options->runtime_dir, uid);
}

static const char *spec_path(const struct options *options, const char *uid)
{
    return format("%s/" DRIVER_NAME "-claim-%s.json", options->cdi_dir, uid);
}

const char *claim_cdi_device(const struct claim *claim, size_t index)
{
    return format(CDI_KIND "=%s-%zu", claim->uid, index);
}

/* Two tasks may prepare one claim at once, and would share its draft. The lock is on the CDI directory, as the plugin
 * itself keeps the runtime directory locked. */
static int write_document(const struct options *options, const char *path, json_object *document, struct error *error)
{
    const char *text = must((void *)json_object_to_json_string_ext(document, JSON_C_TO_STRING_NOSLASHESCAPE));
    AUTO_CLOSE int lock = file_open(O_RDONLY | O_DIRECTORY, "%s", options->cdi_dir);

    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_set(error, lock < 0 ? lock : -errno, "cannot lock %s: %m. Check --cdi-dir", options->cdi_dir);
    int r = file_replace(path, text, 0600);
    return r < 0 ? error_set(error, r, "cannot write %s: %m", path) : 0;
}

int claim_copy_write(const struct options *options, const struct claim *claim, json_object *document,
                     struct error *error)
{
    return write_document(options, claim_copy_path(options, claim->uid), document, error);
}

static json_object *add_edits(json_object *parent, const char *node_path)
{
    json_object *edits = report_object(parent, "containerEdits");
    json_object *node = report_object(report_list(edits, "deviceNodes"), NULL);

    report_text(node, "path", node_path);
    report_text(node, "permissions", "rw");
    return edits;
}

static void add_texts(json_object *parent, const char *key, const char *const *texts)
{
    json_object *list = report_list(parent, key);

    for (; *texts; texts++)
        report_text(list, NULL, *texts);
}

/* The kubelet prepares a claim for its first pod only. The hook lets each later pod into the lease. */
static void add_hook(const struct options *options, const struct claim *claim, json_object *edits)
{
    json_object *hook = report_object(report_list(edits, "hooks"), NULL);
    const char *socket = getenv("GPUVALET_SOCKET");

    report_text(hook, "hookName", "createRuntime");
    report_text(hook, "path", options->program);
    add_texts(hook, "args",
              (const char *[]){"gpuvalet-kubelet", "--hook", claim->uid, "--runtime-dir", options->runtime_dir,
                               "--pod-logs-dir", options->pod_logs_dir, "--cgroup-root", options->cgroup_root,
                               "--hook-timeout", format("%" PRIu64 "s", options->hook_timeout_ms / 1000), NULL});
    /* Even if empty, as a hook with no environment may be given the container's. */
    add_texts(hook, "env", (const char *[]){format("GPUVALET_SOCKET=%s", socket ? socket : ""), NULL});
}

static void add_receipt(const struct options *options, const struct claim *claim, json_object *edits)
{
    json_object *mount = report_object(report_list(edits, "mounts"), NULL);

    report_text(mount, "hostPath", claim_receipt_path(options, claim->uid));
    report_text(mount, "containerPath", format(RECEIPTS_IN_CONTAINER "/claim-%.240s.json", claim->name));
    add_texts(mount, "options", (const char *[]){"bind", "ro", "nosuid", "nodev", "noexec", NULL});
}

int claim_spec_write(const struct options *options, const struct claim *claim, struct error *error)
{
    json_object *spec = must(json_object_new_object());
    struct gpuvalet_list *gpus = NULL;
    bool leased = false;
    int r = lease_list_gpus(&gpus, error);

    report_text(spec, "cdiVersion", "0.5.0");
    report_text(spec, "kind", CDI_KIND);
    json_object *edits = add_edits(spec, KFD_NODE);
    json_object *devices = report_list(spec, "devices");
    for (size_t i = 0; r == 0 && i < claim->device_count; i++) {
        json_object *device = report_object(devices, NULL);
        const struct gpuvalet_gpu *gpu;

        r = device_find(gpus, claim->devices[i].name, &gpu, error);
        report_text(device, "name", strchr(claim_cdi_device(claim, i), '=') + 1);
        if (r == 0)
            add_edits(device, render_node_of(gpu));
        leased |= !claim->devices[i].admin_access;
    }
    if (leased) {
        add_hook(options, claim, edits);
        add_receipt(options, claim, edits);
    }
    r = r < 0 ? r : write_document(options, spec_path(options, claim->uid), spec, error);
    gpuvalet_list_free(gpus);
    json_object_put(spec);
    return r;
}

void claim_files_remove(const struct options *options, const char *uid)
{
    unlink(spec_path(options, uid));
    unlink(claim_receipt_path(options, uid));
    unlink(claim_copy_path(options, uid));
}
