/* sysfs trees in a temporary directory, for `root`. */
#pragma once

#include "common/probe/machine.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TREE_TEST(function) cmocka_unit_test_setup_teardown(function, tree_setup, tree_teardown)
#define TREE_PCI "sys/bus/pci/devices/%s"
#define TREE_TOPOLOGY "sys/class/kfd/kfd/topology"

#define assert_contains(text, part)                      \
    do {                                                 \
        if (!strstr(text, part))                         \
            fail_msg("\"%s\" lacks \"%s\"", text, part); \
    } while (0)

extern char tree_root[];

int tree_setup(void **state);
int tree_teardown(void **state);

/* Unpacks a tree recorded on a real machine, or skips the case. */
void tree_unpack(const char *name);

/* Paths are relative to the root. Makes the directories on the way. */
void tree_write(const char *text, const char *path_format, ...) __attribute__((format(printf, 2, 3)));
void tree_remove(const char *path_format, ...) __attribute__((format(printf, 1, 2)));

/* The text lasts until the next call. */
const char *tree_read(const char *path_format, ...) __attribute__((format(printf, 1, 2)));

/* An AMD device with no driver, and one on amdgpu. The render minor is 128 above the card's. */
void tree_add_device(const char *pci, const char *class_code, const char *device_id);
void tree_bind(const char *pci, const char *driver);
void tree_add_gpu(const char *pci, uint32_t gc_version, unsigned card);

/* Both fail the case if the scan does. The result lasts until the next call. */
const struct machine *tree_machine(void);
const struct gpu *tree_gpu(void);
