/* Checks one side of the allocator, named by its argument, under `run --align-2m` with the default threshold. */
#include <err.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define CHECK(condition) ((condition) ? (void)0 : errx(1, "line %d: %s", __LINE__, #condition))

static bool is_block(void *pointer, size_t size)
{
    return pointer && (uintptr_t)pointer % (2 * MIB) == 0 &&
           malloc_usable_size(pointer) == (size + 2 * MIB - 1) / (2 * MIB) * (2 * MIB);
}

static bool is_mapped(uintptr_t page)
{
    return msync((void *)page, 1, MS_ASYNC) == 0;
}

/* A mark on each page, so that little has to be written. */
static void stamp(unsigned char *memory, size_t size, unsigned char mark)
{
    for (size_t i = 0; i < size; i += 4096)
        memory[i] = (unsigned char)(mark + i / 4096);
}

static bool has_stamp(const unsigned char *memory, size_t size, unsigned char mark)
{
    for (size_t i = 0; i < size; i += 4096)
        if (memory[i] != (unsigned char)(mark + i / 4096))
            return false;
    return true;
}

static void *with_posix_memalign(size_t alignment, size_t size)
{
    void *pointer = NULL;

    CHECK(posix_memalign(&pointer, alignment, size) == 0);
    return pointer;
}

static void check_size(size_t size, bool large)
{
    void *all[] = {malloc(size),
                   calloc(size / 4, 4),
                   realloc(NULL, size),
                   valloc(size),
                   reallocarray(NULL, 4, size / 4),
                   aligned_alloc(64, size),
                   memalign(64, size),
                   with_posix_memalign(64, size)};

    for (size_t i = 0; i < size; i++)
        CHECK(((char *)all[1])[i] == 0);
    for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); i++) {
        uintptr_t address = (uintptr_t)all[i];
        CHECK(all[i] && malloc_usable_size(all[i]) >= size && is_block(all[i], size) == large);
        CHECK(i < 5 || address % 64 == 0);
        memset(all[i], 1, malloc_usable_size(all[i]));
        errno = EDOM;
        free(all[i]);
        CHECK(errno == EDOM && !(large && is_mapped(address)));
    }
}

static void entry_points(void)
{
    check_size(128, false);
    check_size(MIB, false);
    check_size(2 * MIB, true);
    check_size(5 * MIB + 64, true);
    void *pages = pvalloc(2 * MIB + 1);
    void *wide = aligned_alloc(64 * MIB, 3 * MIB);
    void *small = with_posix_memalign(2 * MIB, 100); /* where a block could be, and yet none */
    CHECK(is_block(pages, 3 * MIB) && is_block(wide, 3 * MIB) && (uintptr_t)wide % (64 * MIB) == 0);
    CHECK((uintptr_t)small % (2 * MIB) == 0 && malloc_usable_size(small) >= 100);
    free(pages);
    free(wide);
    free(small);
    free(NULL);
    CHECK(malloc_usable_size(NULL) == 0);
}

static void resizing(void)
{
    static const size_t sizes[] = {100, 3 * MIB, 4 * MIB, 41 * MIB, 5 * MIB, 9 * MIB, MIB, 2 * MIB, 10, 7 * MIB};
    unsigned char *memory = NULL;
    size_t old_size = 0;

    for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); old_size = sizes[i++]) {
        memory = i % 2 ? realloc(memory, sizes[i]) : reallocarray(memory, sizes[i] / 2, 2);
        CHECK(memory && is_block(memory, sizes[i]) == (sizes[i] >= 2 * MIB));
        CHECK(has_stamp(memory, old_size < sizes[i] ? old_size : sizes[i], (unsigned char)i));
        stamp(memory, sizes[i], (unsigned char)(i + 1));
    }

    /* ROCm marks the pages that it registers so, which splits the mapping. */
    stamp(memory, 7 * MIB, 9);
    CHECK(madvise(memory + 4096, 4096, MADV_DONTFORK) == 0);
    memory = realloc(memory, 20 * MIB);
    CHECK(is_block(memory, 20 * MIB) && has_stamp(memory, 7 * MIB, 9));

    /* With something right behind it, it has to move. */
    uintptr_t before = (uintptr_t)memory;
    (void)mmap(memory + 20 * MIB, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    memory = realloc(memory, 30 * MIB);
    CHECK(is_block(memory, 30 * MIB) && has_stamp(memory, 7 * MIB, 9) && !is_mapped(before));

    before = (uintptr_t)memory;
    CHECK(!realloc(memory, 0) && !is_mapped(before)); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */
}

static void failures(void)
{
    static volatile size_t too_much[] = {SIZE_MAX, SIZE_MAX - MIB, PTRDIFF_MAX, (size_t)1 << 60};
    unsigned char *volatile kept = malloc(3 * MIB);
    void *untouched = NULL;

    stamp(kept, 3 * MIB, 5);
    for (size_t i = 0; i < sizeof(too_much) / sizeof(too_much[0]); i++) {
        errno = 0;
        CHECK(!malloc(too_much[i]) && errno == ENOMEM);
        errno = 0;
        CHECK(!realloc(kept, too_much[i]) && errno == ENOMEM);
        CHECK(!calloc(too_much[i], 1) && !memalign(64, too_much[i]));
        CHECK(posix_memalign(&untouched, 64, too_much[i]) == ENOMEM);
    }
    volatile size_t wraps = SIZE_MAX / 2 + 1 + 2 * MIB; /* twice this is 4 MiB */
    CHECK(!calloc(wraps, 2) && !reallocarray(kept, wraps, 2));
    CHECK(posix_memalign(&untouched, 24, 3 * MIB) == EINVAL && posix_memalign(&untouched, 2, 3 * MIB) == EINVAL);
    CHECK(posix_memalign(&untouched, (size_t)1 << 63, 3 * MIB) == ENOMEM && !untouched);
    CHECK(is_block(kept, 3 * MIB) && has_stamp(kept, 3 * MIB, 5));
    free(kept);
}

enum {
    THREADS = 4,
    FORKS = 20,
    ROUNDS = 200
};

static _Atomic(size_t *) passed;
static atomic_bool forks_done;

/* Each buffer holds its own size, and is resized and freed by another thread than the one that made it. */
static void *churn(void *argument)
{
    for (size_t round = (size_t)argument; round < ROUNDS || !forks_done; round++) {
        size_t size = round % 5 * MIB + 64;
        size_t *mine = malloc(size);
        CHECK(mine);
        *mine = size;
        size_t *theirs = atomic_exchange(&passed, mine);
        if (!theirs)
            continue;
        size_t their_size = *theirs;
        CHECK(malloc_usable_size(theirs) >= their_size && is_block(theirs, their_size) == (their_size >= 2 * MIB));
        theirs = realloc(theirs, round % 7 * MIB + 64);
        CHECK(theirs && *theirs == their_size);
        free(theirs);
    }
    return NULL;
}

static void fork_and_use(unsigned char *inherited)
{
    int status = 0;
    pid_t child = fork();

    if (child == 0) {
        CHECK(has_stamp(inherited, 3 * MIB, 1));
        stamp(inherited, 3 * MIB, 2);
        inherited = realloc(inherited, 8 * MIB);
        CHECK(is_block(inherited, 8 * MIB) && has_stamp(inherited, 3 * MIB, 2) && is_block(malloc(MIB * 2), MIB * 2));
        free(inherited);
        _exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(has_stamp(inherited, 3 * MIB, 1));
}

static void threads_and_fork(void)
{
    unsigned char *inherited = malloc(3 * MIB);
    pthread_t threads[THREADS];

    stamp(inherited, 3 * MIB, 1);
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, churn, (void *)i) == 0);
    for (int i = 0; i < FORKS; i++)
        fork_and_use(inherited);
    forks_done = true;
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {{"entry-points", entry_points},
                  {"resizing", resizing},
                  {"failures", failures},
                  {"threads-and-fork", threads_and_fork}};

    for (size_t i = 0; argc == 2 && i < sizeof(checks) / sizeof(checks[0]); i++) {
        if (strcmp(argv[1], checks[i].name) == 0) {
            checks[i].run();
            return 0;
        }
    }
    errx(64, "usage: allocator-probe entry-points|resizing|failures|threads-and-fork");
}
