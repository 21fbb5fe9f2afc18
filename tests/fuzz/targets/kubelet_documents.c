/* The input is a document that gpuvalet-kubelet reads: a kubeconfig, a claim, the kubelet's checkpoint, a directory's
 * name or a cgroup's path. Each reader gets it. */
#include "client/container/document.h"
#include "client/kubelet/checkpoint.h"
#include "client/kubelet/claim.h"
#include "client/kubelet/kubeconfig.h"
#include "client/kubelet/pods.h"
#include "client/output/output.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

void fuzz_start(void)
{
}

/* Names go into paths and URLs. */
static void check_name(const char *name)
{
    CHECK(name[0] && name[0] != '.' && !strpbrk(name, "/_ *?{[%&"));
}

static void read_as_json(int file)
{
    const char *problem = NULL;
    json_object *document = document_read(file, "it", &problem);
    struct assignment assignment;
    struct claim claim;
    struct error error;

    if (claim_read(document, &claim, &error) == 0) {
        check_name(claim.kube_namespace);
        check_name(claim.name);
        check_name(claim.uid);
        CHECK(claim.device_count > 0 && claim_has_uid(document, claim.uid));
        for (size_t i = 0; i < claim.device_count; i++)
            check_name(claim.devices[i].name);
    }
    if (checkpoint_find(document, "gpu-0", &assignment, &error) == 0) {
        check_name(assignment.pod_uid);
        CHECK(assignment_has(&assignment, "gpu-0") || assignment.device_count == DEVICES_MAX);
    }
    json_object_put(document);
}

void fuzz_one(struct input input)
{
    AUTO_CLOSE int file = fuzz_file(input.bytes, input.size);
    const char *text = format("%.*s", (int)input.size, (const char *)input.bytes);
    struct kubeconfig config;
    struct error error;
    struct pod pod;

    if (kubeconfig_load(format("/proc/self/fd/%d", file), &config, &error) == 0)
        CHECK(strncasecmp(config.server, "https://", strlen("https://")) == 0);
    read_as_json(file);
    if (pod_from_log_directory(text, &pod))
        CHECK(strcmp(text, format("%s_%s_%s", pod.kube_namespace, pod.name, pod.uid)) == 0);
    if (pod_from_cgroup_path(text, &pod))
        check_name(pod.uid);
    scratch_free();
}
