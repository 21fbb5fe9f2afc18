/* The file that takes the history's new records. All of this may wait for the disk. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct history_disk {
    int directory;
    int newest;
    uint64_t last_number; /* of a full file; 0 for none */
};

/* When a file is full, in a history of that size. */
uint64_t history_file_bytes(uint64_t max_bytes);

/* Close it also after a failure. */
int history_disk_open(struct history_disk *disk, const char *directory);
void history_disk_close(struct history_disk *disk);

/* Moves on to a fresh file first where the line would not fit. */
int history_disk_append(struct history_disk *disk, const char *line, size_t length, uint64_t max_bytes);
