/* The input is /etc/subuid. */
#include "common/base/scope.h"
#include "common/base/users.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

void fuzz_start(void)
{
}

void fuzz_one(struct input input)
{
    static const uid_t uids[] = {0, 100000, 165536, UINT32_MAX - 1};
    AUTO_FCLOSE FILE *file = fdopen(fuzz_file(input.bytes, input.size), "r");

    for (size_t i = 0; file && i < COUNT_OF(uids); i++) {
        struct subordinate_range range;
        uint32_t owner;
        CHECK(fseek(file, 0, SEEK_SET) == 0);
        if (!subordinate_range_find(file, uids[i], &range))
            continue;
        CHECK(range.first <= uids[i] && range.owner[0] && !strpbrk(range.owner, ":\n"));
        CHECK(!id_parse(range.owner, &owner) || owner != UINT32_MAX);
    }
}
