/* The steps that compare what the daemon says with what the kernel shows. */
#pragma once

#include "client/cli/selftest/step.h"

struct outcome selftest_discovery(struct selftest *test);
struct outcome selftest_gate_opens(struct selftest *test);
struct outcome selftest_gate_refuses(struct selftest *test);
struct outcome selftest_power(struct selftest *test);
struct outcome selftest_isolation(struct selftest *test);
