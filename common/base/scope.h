/* Variables that release what they own when their scope ends. A negative descriptor and a NULL pointer own nothing,
 * and fd_take hands a descriptor on. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define AUTO_CLOSE __attribute__((cleanup(scope_close)))
#define AUTO_FREE __attribute__((cleanup(scope_free)))
#define AUTO_CLOSEDIR __attribute__((cleanup(scope_closedir)))
#define AUTO_FCLOSE __attribute__((cleanup(scope_fclose)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline void scope_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline void scope_free(void *pointer)
{
    free(*(void **)pointer);
}

static inline void scope_closedir(DIR **directory)
{
    if (*directory)
        closedir(*directory);
}

static inline void scope_fclose(FILE **file)
{
    if (*file)
        (void)fclose(*file);
}

static inline int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}
