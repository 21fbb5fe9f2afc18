#include "client/libvirt/domain.h"

#include "common/base/scope.h"
#include "common/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <expat.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    READ_BYTES = 1 << 20 /* older versions of expat parse a token again for each read that it spans */
};

/* An element counts only in its own place: <metadata> can hold any XML, and a <hostdev> has a second <address>, which
 * is the guest's. */
enum place {
    IN_DOCUMENT,
    IN_DOMAIN,
    IN_UUID,
    IN_DEVICES,
    IN_HOSTDEV,
    IN_SOURCE,
    IN_ADDRESS
};

static const struct {
    const char *name;
    enum place parent;
} places[] = {
    [IN_DOMAIN] = {"domain", IN_DOCUMENT},  [IN_UUID] = {"uuid", IN_DOMAIN},      [IN_DEVICES] = {"devices", IN_DOMAIN},
    [IN_HOSTDEV] = {"hostdev", IN_DEVICES}, [IN_SOURCE] = {"source", IN_HOSTDEV}, [IN_ADDRESS] = {"address", IN_SOURCE},
};

struct reader {
    XML_Parser parser;
    struct domain *domain;
    enum place place;
    size_t skipped_depth; /* of the elements that are open inside `place` */
    size_t uuid_length;
    const char *mistake;
};

static void stop(struct reader *reader, const char *mistake)
{
    reader->mistake = mistake;
    XML_StopParser(reader->parser, XML_FALSE);
}

static const char *attribute(const char **attributes, const char *name, const char *absent)
{
    for (; *attributes; attributes += 2)
        if (strcmp(attributes[0], name) == 0)
            return attributes[1];
    return absent;
}

static bool take_number(const char **attributes, const char *name, unsigned long most, unsigned long *number)
{
    const char *text = attribute(attributes, name, "0");
    char *end;

    *number = strtoul(text, &end, 0);
    return isdigit((unsigned char)text[0]) && !*end && *number <= most;
}

static void take_address(struct reader *reader, const char **attributes)
{
    struct domain *domain = reader->domain;
    unsigned long segment;
    unsigned long bus;
    unsigned long slot;
    unsigned long function;

    if (!take_number(attributes, "domain", UINT32_MAX, &segment) || !take_number(attributes, "bus", 0xff, &bus) ||
        !take_number(attributes, "slot", 0x1f, &slot) || !take_number(attributes, "function", 7, &function))
        stop(reader, "a <hostdev> has no valid PCI address");
    else if (domain->hostdev_count == DOMAIN_HOSTDEVS_MAX)
        stop(reader, "it has more than 4096 PCI devices");
    else
        text_format(domain->hostdevs[domain->hostdev_count++], PCI_ADDRESS_SIZE, "%04lx:%02lx:%02lx.%lx", segment, bus,
                    slot, function);
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct reader *reader = context;

    for (enum place place = IN_DOMAIN; reader->skipped_depth == 0 && place < COUNT_OF(places); place++) {
        if (places[place].parent != reader->place || strcmp(places[place].name, name) != 0 ||
            (place == IN_HOSTDEV && strcmp(attribute(attributes, "type", ""), "pci") != 0))
            continue;
        reader->place = place;
        if (place == IN_ADDRESS)
            take_address(reader, attributes);
        return;
    }
    reader->skipped_depth++;
}

static void on_end(void *context, const char *name)
{
    struct reader *reader = context;

    (void)name;
    if (reader->skipped_depth > 0)
        reader->skipped_depth--;
    else
        reader->place = places[reader->place].parent;
}

static void on_text(void *context, const char *text, int length)
{
    struct reader *reader = context;

    for (int i = 0; reader->place == IN_UUID && i < length; i++)
        if (reader->uuid_length++ < DOMAIN_UUID_LENGTH)
            reader->domain->uuid[reader->uuid_length - 1] = text[i];
}

/* libvirt writes none, and without one no entity can make the document grow. */
static void on_doctype(void *reader, const char *name, const char *system, const char *public, int has_subset)
{
    (void)name, (void)system, (void)public, (void)has_subset;
    stop(reader, "it has a DOCTYPE");
}

/* Newer expats deprecate this for a 64-bit function that older ones lack. DOMAIN_XML_MAX keeps the number small. */
static unsigned long line_of(XML_Parser parser)
{
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return XML_GetCurrentLineNumber(parser);
#pragma GCC diagnostic pop
}

static int parse(FILE *xml, struct reader *reader, struct error *error)
{
    for (size_t total = 0, size = 1; size > 0;) {
        void *buffer = XML_GetBuffer(reader->parser, READ_BYTES);

        if (!buffer)
            return error_set(error, -ENOMEM, "cannot read the domain's XML: %m");
        size = fread(buffer, 1, READ_BYTES, xml);
        if (ferror(xml))
            return error_set(error, -errno, "cannot read the domain's XML: %m");
        total += size;
        if (total > DOMAIN_XML_MAX)
            return error_set(error, -EFBIG, "the domain's XML is longer than %d MiB", DOMAIN_XML_MAX >> 20);
        if (XML_ParseBuffer(reader->parser, (int)size, size == 0) != XML_STATUS_OK)
            return error_set(error, -EBADMSG, "the domain's XML is wrong at line %lu: %s", line_of(reader->parser),
                             reader->mistake ? reader->mistake : XML_ErrorString(XML_GetErrorCode(reader->parser)));
    }
    if (reader->uuid_length != DOMAIN_UUID_LENGTH)
        return error_set(error, -EBADMSG, "the XML has no <domain> with a <uuid> of %d characters", DOMAIN_UUID_LENGTH);
    return 0;
}

int domain_read(FILE *xml, struct domain *domain, struct error *error)
{
    struct reader reader = {.parser = XML_ParserCreate(NULL), .domain = domain};

    memset(domain->uuid, 0, sizeof(domain->uuid));
    domain->hostdev_count = 0;
    if (!reader.parser)
        return error_set(error, -ENOMEM, "cannot read the domain's XML: %m");
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, on_start, on_end);
    XML_SetCharacterDataHandler(reader.parser, on_text);
    XML_SetStartDoctypeDeclHandler(reader.parser, on_doctype);

    int r = parse(xml, &reader, error);
    XML_ParserFree(reader.parser);
    return r;
}
