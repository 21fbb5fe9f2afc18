/* The input is a bundle's config.json, in which the OCI hook looks for render nodes. */
#include "client/container/render_nodes.h"
#include "client/output/output.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* Only /node is there, and is a render node. */
MOCK(stat64);
int __wrap_stat64(const char *path, struct stat64 *file)
{
    *file = (struct stat64){.st_mode = S_IFCHR, .st_rdev = makedev(226, 130)};
    errno = ENOENT;
    return strcmp(path, "/node") == 0 ? 0 : -1;
}

void fuzz_start(void)
{
}

void fuzz_one(struct input input)
{
    AUTO_CLOSE int file = fuzz_file(input.bytes, input.size);
    const char *problem = NULL;
    json_object *config = document_read(file, "config.json", &problem);
    struct render_nodes nodes;

    CHECK(config || problem);
    render_nodes_find(config, "/bundle", &nodes);
    /* A card node is never leased. */
    CHECK(!memchr(nodes.minors, true, 128) && nodes.any == (memchr(nodes.minors, true, sizeof(nodes.minors)) != NULL));
    json_object_put(config);
    scratch_free();
}
