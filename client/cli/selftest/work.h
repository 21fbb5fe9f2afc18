/* The steps that run work through a brokered lease, and check every word of the result. */
#pragma once

#include "client/cli/selftest/step.h"

struct outcome selftest_memory(struct selftest *test);
struct outcome selftest_fill(struct selftest *test);
struct outcome selftest_copy(struct selftest *test);
