/* The steps that take and end leases, and read what the hand-over did. */
#pragma once

#include "client/cli/selftest/step.h"

struct outcome selftest_daemon(struct selftest *test);
struct outcome selftest_native_lease(struct selftest *test);
struct outcome selftest_brokered_lease(struct selftest *test);
struct outcome selftest_hand_over(struct selftest *test);
struct outcome selftest_hand_over_with_canary(struct selftest *test);
struct outcome selftest_canary_control(struct selftest *test);
struct outcome selftest_canary(struct selftest *test);
struct outcome selftest_clean(struct selftest *test);
