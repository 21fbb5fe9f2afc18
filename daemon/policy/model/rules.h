/* What an admin can choose for each GPU: Mode=, Clean=, Isolation=, TimeSlicing= and Verify=. Some of these numbers
 * are stored: add only at the end. */
#pragma once

enum gpu_mode {
    MODE_MANAGED,
    MODE_OPEN,
    MODE_IGNORE
};
enum clean_rule {
    CLEAN_REQUIRED,
    CLEAN_FIRMWARE,
    CLEAN_BEST_EFFORT,
    CLEAN_OFF
};
enum isolation_rule {
    ISOLATION_AUTO,
    ISOLATION_ON,
    ISOLATION_OFF
};
enum slicing_rule {
    SLICING_OFF,
    SLICING_SOLID,
    SLICING_LIQUID
};
enum verify_rule {
    VERIFY_FIRST,
    VERIFY_ALWAYS,
    VERIFY_OFF
};
