#include "client/cli/lease/preload.h"

#include "client/output/output.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ALIGNER "libgpuvalet-align.so"
#define SEPARATORS ": "

/* A command that runs from its build directory has the library beside it. */
static const char *aligner_path(void)
{
    char program[PATH_MAX] = "";
    const char *slash = readlink("/proc/self/exe", program, sizeof(program) - 1) > 0 ? strrchr(program, '/') : NULL;
    const char *beside = slash ? format("%.*s/" ALIGNER, (int)(slash - program), program) : NULL;

    return beside && access(beside, F_OK) == 0 ? beside : GPUVALET_PRIVATE_LIBDIR "/" ALIGNER;
}

const char *preload_find_aligner(void)
{
    const char *path = aligner_path();

    if (access(path, R_OK) < 0)
        say("--align-2m cannot read %s: %m. Install gpuvalet again", path);
    else if (strpbrk(path, SEPARATORS))
        say("--align-2m cannot preload %s: LD_PRELOAD takes no path with a space or a colon. Install it elsewhere",
            path);
    else
        return path;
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
