/* What the daemon and udev's helper tell each other about device nodes, in files under DIRECTORY/nodes. Each node
 * has a record of the state that is wanted, and one of the state that was applied. A record is replaced atomically,
 * and does not count for a later device of the same name. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum node_state {
    NODE_STOCK,  /* as the distribution's rules leave it */
    NODE_CLOSED, /* root's alone, and on no seat */
    NODE_GATED,  /* 0666, and the gate decides */
    NODE_SHARED, /* 0666, with the distribution's tags */
};

struct node {
    char name[24];     /* "renderD128", "card1" or "kfd" */
    char sysfs[48];    /* its directory */
    char path[40];     /* under /dev */
    uint64_t identity; /* differs for the next device to get the same name */
};

enum node_record_kind {
    NODE_WANTED,  /* the daemon writes these */
    NODE_APPLIED, /* udev's helper writes these */
};

struct node_record {
    enum node_state state;
    bool untouched; /* closed or gated ever since the node appeared */
};

/* -ENODEV when there is no such device now. */
int node_find(const char *name, struct node *node);
int node_find_drm(uint32_t minor, bool render, struct node *node);

const char *node_state_name(enum node_state state);
bool node_state_is_guarded(enum node_state state);

/* False also for the record of an earlier device of that name. */
bool node_record_read(const char *directory, enum node_record_kind kind, const struct node *node,
                      struct node_record *record);
int node_record_write(const char *directory, enum node_record_kind kind, const struct node *node,
                      struct node_record record);

/* Flags are empty files. The first two are the host's, and take NULL for `pci`. */
#define NODE_FLAG_ARMED "armed"
#define NODE_FLAG_WITHDRAWN "withdrawn"
#define NODE_FLAG_WATCHED "watched" /* udev's helper saw this PCI device arrive */
#define NODE_FLAG_USED "used"       /* the GPU cannot be called unused any more in this boot */

/* -EEXIST when the flag was set already. */
int node_flag_set(const char *directory, const char *flag, const char *pci);
int node_flag_clear(const char *directory, const char *flag, const char *pci);
bool node_flag_is_set(const char *directory, const char *flag, const char *pci);

/* Calls `visit` with the name of each node that has such a record. */
void node_records_visit(const char *directory, enum node_record_kind kind,
                        void (*visit)(const char *name, void *context), void *context);
void node_record_remove(const char *directory, enum node_record_kind kind, const char *name);
