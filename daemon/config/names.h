/* The users and groups that a configuration names. A directory service may be slow or down, so a name stays text until
 * somebody asks for it, and may never get an id. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    CONFIG_LIST_MAX = 32, /* names in one value */
    CONFIG_NAMES_MAX = 1024,
    CONFIG_NAMES_BYTES = 16384
};

#define UNRESOLVED_NAME_EFFECT "Until it resolves it grants nothing, and its limits bind whoever it might be"

enum name_state {
    NAME_UNASKED,
    NAME_LOCAL, /* a number, or in /etc/passwd or /etc/group */
    NAME_FOUND,
    NAME_FOUND_EARLIER, /* before the last reload, and to be asked for again */
    NAME_MISSING,
    NAME_UNANSWERED,
};

struct config_name {
    uint32_t id;
    uint16_t text_at;
    uint8_t state;
    bool group;
};

struct config_names {
    size_t count, bytes;
    struct config_name list[CONFIG_NAMES_MAX];
    char texts[CONFIG_NAMES_BYTES];
};

/* Gives the name's index, which is the same for all spellings of a local one. */
int config_names_add(struct config_names *names, const char *text, bool group, uint32_t *index, struct error *error);

const char *config_name_text(const struct config_names *names, size_t index);
bool config_name_has_id(const struct config_name *name);
bool config_names_have(const struct config_names *names, enum name_state state);
bool config_names_are_resolved(const struct config_names *names);

/* Takes the ids that the configuration before a reload had for the same names. */
void config_names_inherit(struct config_names *names, const struct config_names *earlier);

/* For accounts that were made since. True when a name got its id. */
bool config_names_find_locally(struct config_names *names);

/* Asks NSS, which can block. */
struct config_name config_name_look_up(const struct config_names *names, size_t index);

/* False when there is nothing wrong with the name. */
bool config_name_complaint(const struct config_names *names, size_t index, struct error *complaint);

#define CONFIG_LIST_SEPARATORS " ,"

/* The type of systemd unit that a name ends in, in any letter case, or NULL. Exempt= tells units from users by that. */
const char *config_unit_suffix(const char *name);

/* Cuts the next name from a list. Gives NULL at the end. */
int config_list_next(char **list, char **name, struct error *error);

/* Whether quotes around this whole value make one name of it, as in "gpu admins", or enclose a list. */
bool config_list_is_one_name(const char *text, bool group);

/* In an order that does not depend on the file's, and with quotes where they are needed. */
void config_names_print(const struct config_names *names, const uint32_t *indices, size_t count, FILE *out);
