#include "client/cli/lease/preload.h"

#include "client/output/output.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#define ALIGNER "libgpuvalet-align.so"
#define SEPARATORS ": "

/* The dynamic linker finds it through this program's run path, and so also shows that it can be loaded. */
const char *preload_find_aligner(void)
{
    void *library = dlopen(ALIGNER, RTLD_LAZY | RTLD_LOCAL);
    struct link_map *loaded;

    if (!library || dlinfo(library, RTLD_DI_LINKMAP, (void *)&loaded) < 0)
        say("--align-2m cannot load %s. Install gpuvalet again", dlerror());
    else if (strpbrk(loaded->l_name, SEPARATORS))
        say("--align-2m cannot preload %s: LD_PRELOAD takes no path with a space or a colon. Install it elsewhere",
            loaded->l_name);
    else
        return loaded->l_name;
    return NULL;
}

const char *preload_with(const char *library)
{
    const char *others = getenv("LD_PRELOAD");

    if (!others || !others[0])
        return library;
    bool is_first = strcspn(others, SEPARATORS) == strlen(library) && strncmp(others, library, strlen(library)) == 0;
    return is_first ? format("%s", others) : format("%s:%s", library, others);
}
