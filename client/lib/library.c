/* The calls that need no object. */
#include "client/ipc/error.h"
#include "client/lib/include/gpuvalet.h"

const char *gpuvalet_version(void)
{
    return GPUVALET_VERSION;
}

const char *gpuvalet_error(void)
{
    return client_error();
}
