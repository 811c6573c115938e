#include "protocol/spec.h"

#include <ctype.h>

#include "base/shared_text.h"

const struct kind kinds[KIND_COUNT] = {
    [KIND_RUNTIME] = {"runtime", .is_container = true, .renames_on_clash = true,
                      .hides_policy_file = true},
    [KIND_ATTACH] = {"attach", .is_container = true, .has_record = true},
    [KIND_CGROUP] = {"cgroup", .needs_loopback = true},
    [KIND_RUN] = {"run", .borrows_netns = true, .ends_when_empty = true},
    [KIND_BUILD] = {"build", .is_container = true, .renames_on_clash = true, .is_build = true},
    [KIND_POD] = {"pod", .is_container = true, .renames_on_clash = true, .hides_policy_file = true,
                  .is_of_pod = true},
    [KIND_PAUSE] = {"pause", .is_container = true, .renames_on_clash = true, .is_of_pod = true,
                    .is_pause = true},
    /* A slice ends at the user's last logout, and comes back as a container does. */
    [KIND_USER] = {"user", .is_container = true, .has_record = true, .borrows_netns = true},
};

enum type {
    TEXT,
    FLAG,
    NUMBER,
    ID, /* a number that is written as a string, since it may pass 2^53 */
    ADDRESS,
    KIND,
    LIST,
};

/* A table of these ends with a NULL key. In a list of plain values, the one key is "". */
struct field {
    const char *key;
    enum type type;
    size_t offset;
    unsigned parts, needed_in; /* enum spec_part bits */
    uint64_t max;              /* of a NUMBER; for a LIST, the size of an item */
    const struct field *items;
};

/* Any ARRAY, as far as this file must know it. */
struct list ARRAY(char);

#define ALL (~0U)
#define GIVEN (SPEC_POLICY | SPEC_REQUEST | SPEC_RECORD)
#define FOUND (SPEC_REQUEST | SPEC_STATE)
#define NETWORK (FOUND | SPEC_NETWORK)
#define LABELS (FOUND | SPEC_LABELS)
#define WEAKNESS (FOUND | SPEC_WEAKNESS)
#define SETTLES (SPEC_FACTS | SPEC_SETTLED)
#define SETTLED (SPEC_STATE | SETTLES)
#define LIFELONG (SPEC_STATE | SPEC_LIFELONG)
#define SOURCED (GIVEN | SETTLED | SPEC_SOURCES)
#define AT(member) offsetof(struct spec, member)

/* clang-format off */
static const struct field source_fields[] = {
    {"file",   TEXT, offsetof(struct source, file),   ALL, 0, 0, NULL},
    {"origin", TEXT, offsetof(struct source, origin), ALL, 0, 0, NULL},
    {"within", TEXT, offsetof(struct source, within), ALL, 0, 0, NULL},
    {"pin",    TEXT, offsetof(struct source, pin),    ALL, 0, 0, NULL},
    {"text",   TEXT, offsetof(struct source, text),   ALL, 0, 0, NULL},
    {0},
};
static const struct field host_fields[] = {
    {"name",    TEXT,    offsetof(struct host, name), ALL, ALL, 0, NULL},
    {"address", ADDRESS, offsetof(struct host, addr), ALL, ALL, 0, NULL},
    {"engines", FLAG,    offsetof(struct host, is_engines), ALL, 0, 0, NULL},
    {"barred",  FLAG,    offsetof(struct host, is_barred), ALL, 0, 0, NULL},
    {0},
};
static const struct field spending_fields[] = {
    {"limit", ID, offsetof(struct spending, limit), ALL, ALL, 0, NULL},
    {"used",  ID, offsetof(struct spending, used),  ALL, 0,   0, NULL},
    {"since", ID, offsetof(struct spending, since), ALL, 0,   0, NULL},
    {"boot",  ID, offsetof(struct spending, boot),  ALL, 0,   0, NULL},
    {"booted", ID, offsetof(struct spending, booted), ALL, 0, 0, NULL},
    {0},
};
static const struct field bind_fields[] = {
    {"source",      TEXT, offsetof(struct bind, source),          ALL, ALL, 0, NULL},
    {"destination", TEXT, offsetof(struct bind, destination),     ALL, ALL, 0, NULL},
    {"writable",    FLAG, offsetof(struct bind, is_writable),     ALL, 0,   0, NULL},
    {"submounts",   FLAG, offsetof(struct bind, opens_submounts), ALL, 0,   0, NULL},
    {0},
};
static const struct field label_fields[] = {
    {"key",   TEXT, offsetof(struct label, key),    ALL, ALL, 0, NULL},
    {"value", TEXT, offsetof(struct label, value),  ALL, ALL, 0, NULL},
    {"own",   FLAG, offsetof(struct label, is_own), ALL, 0,   0, NULL},
    {0},
};
static const struct field loan_fields[] = {
    {"name",        TEXT, offsetof(struct loan, name),        ALL, ALL, 0, NULL},
    {"placeholder", TEXT, offsetof(struct loan, placeholder), ALL, ALL, 0, NULL},
    {"for",         TEXT, offsetof(struct loan, hosts),       ALL, ALL, 0, NULL},
    {"header",      TEXT, offsetof(struct loan, header),      ALL, 0,   0, NULL},
    {0},
};
static const struct field text_fields[] = {{"", TEXT, 0, ALL, ALL, 0, NULL}, {0}};

static const struct field spec_fields[] = {
    /* key              type    member                   in parts                    needed in */
    {"name",            TEXT,   AT(name),                FOUND | SPEC_RECORD,        SPEC_STATE, 0, NULL},
    {"kind",            KIND,   AT(kind),                FOUND | SPEC_FACTS,         SPEC_STATE | SPEC_FACTS, 0, NULL},
    {"container_id",    TEXT,   AT(container_id),        FOUND,                      0, 0, NULL},
    {"life_id",         TEXT,   AT(life_id),             FOUND,                      0, 0, NULL},
    {"namespace",       TEXT,   AT(pod_namespace),       FOUND | SPEC_FACTS,         0, 0, NULL},
    {"socket",          TEXT,   AT(engine_socket),       SPEC_RECORD,                SPEC_RECORD, 0, NULL},
    {"cgroup_id",       ID,     AT(cgroup_id),           SPEC_REQUEST,               0, 0, NULL},
    {"fresh",           FLAG,   AT(is_fresh),            SPEC_REQUEST,               0, 0, NULL},
    {"again",           FLAG,   AT(is_again),            SPEC_REQUEST | SPEC_FACTS,  0, 0, NULL},
    {"lost",            FLAG,   AT(is_lost),             SPEC_REQUEST | SPEC_FACTS,  0, 0, NULL},
    {"home",            TEXT,   AT(engine_dir),                FOUND,                      0, 0, NULL},
    {"netns_path",      TEXT,   AT(netns_path),          FOUND,                      0, 0, NULL},
    {"info",            TEXT,   AT(info),                FOUND,                      0, 0, NULL},
    {"hides_info",      FLAG,   AT(hides_info),          FOUND,                      0, 0, NULL},
    {"trusts",          FLAG,   AT(trusts_broker),       FOUND,                      0, 0, NULL},
    {"certificates",    LIST,   AT(certificates),        SPEC_REQUEST,               0, sizeof(char *), text_fields},
    {"loans",           LIST,   AT(loans),               FOUND | SPEC_FACTS,         0, sizeof(struct loan), loan_fields},
    {"image",           TEXT,   AT(image),               LABELS,                     0, 0, NULL},
    {"labels",          LIST,   AT(labels),              LABELS,                     0, sizeof(struct label), label_fields},
    {"lacks_labels",    FLAG,   AT(lacks_labels),        LABELS,                     0, 0, NULL},
    {"engine_dns",      TEXT,   AT(engine_dns),          NETWORK,                    0, 0, NULL},
    {"nameservers",     TEXT,   AT(nameservers),         NETWORK | SPEC_FACTS,       0, 0, NULL},
    {"engines_servers", FLAG,   AT(has_engines_servers), NETWORK | SPEC_FACTS,       0, 0, NULL},
    {"search",          TEXT,   AT(search),              NETWORK | SPEC_FACTS,       0, 0, NULL},
    {"own_domain",      TEXT,   AT(own_domain),          NETWORK | SETTLES,          0, 0, NULL},
    {"hosts",           LIST,   AT(hosts),               NETWORK | SETTLES,          0, sizeof(struct host), host_fields},
    {"weak",            LIST,   AT(weak),                WEAKNESS | SPEC_FACTS,      0, sizeof(char *), text_fields},
    {"raw",             NUMBER, AT(raw),                 WEAKNESS,                   0, RAW_HELD, NULL},
    {"consent",         NUMBER, AT(consent),             SPEC_REQUEST | SPEC_RECORD, 0, CONSENT_GIVEN, NULL},
    {"knows_writes",    FLAG,   AT(knows_writes),        FOUND,                      0, 0, NULL},
    {"binds",           LIST,   AT(binds),               FOUND,                      0, sizeof(struct bind), bind_fields},
    {"uid",             NUMBER, AT(uid),                 FOUND,                      0, UINT32_MAX, NULL},
    {"sources",         LIST,   AT(sources),             SOURCED,                    0, sizeof(struct source), source_fields},
    {"policy",          TEXT,   AT(policy),              GIVEN | SPEC_TEXTS,         0, 0, NULL},
    {"offered",         TEXT,   AT(offered),             SPEC_REQUEST | SPEC_TEXTS,  0, 0, NULL},
    {"policy_bytes",    NUMBER, AT(policy_bytes),        GIVEN | SPEC_TEXTS,         0, INT64_MAX, NULL},
    {"doubts",          TEXT,   AT(warnings),            GIVEN | SPEC_TEXTS,         0, 0, NULL},
    {"own_policy",      TEXT,   AT(own_policy),          SPEC_REQUEST | SPEC_TEXTS,  0, 0, NULL},
    {"own_sources",     LIST,   AT(own_sources),         SETTLED,                    0, sizeof(struct source), source_fields},
    {"updated",         FLAG,   AT(is_updated),          SETTLED,                    0, 0, NULL},
    {"spent",           LIST,   AT(spent),               LIFELONG,                   0, sizeof(struct spending), spending_fields},
    {"barred",          TEXT,   AT(barred_servers),      SETTLED,                    0, 0, NULL},
    {"uplinks",         FLAG,   AT(has_uplinks),         SPEC_STATE | SPEC_FACTS,    0, 0, NULL},
    {"started",         NUMBER, AT(started),             SPEC_STATE,                 0, INT64_MAX, NULL},
    {"epoch",           NUMBER, AT(epoch),               SPEC_STATE,                 SPEC_STATE, UINT32_MAX, NULL},
    {"netns_cookie",    ID,     AT(netns_cookie),        SPEC_STATE,                 SPEC_STATE, 0, NULL},
    {"own_netns",       FLAG,   AT(own_netns),           SPEC_STATE | SPEC_FACTS,    0, 0, NULL},
    {"dns_port",        NUMBER, AT(dns_port),            SPEC_STATE,                 0, UINT16_MAX, NULL},
    {"broker_port",     NUMBER, AT(broker_port),         SPEC_STATE | SPEC_FACTS,    0, UINT16_MAX, NULL},
    {"ca",              TEXT,   AT(ca),                  LIFELONG,                   0, 0, NULL},
    {"ca_key",          TEXT,   AT(ca_key),              LIFELONG,                   0, 0, NULL},
    {0},
};
/* clang-format on */

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `each` */
#define EACH_FIELD(each, table, part)                                                              \
    for (const struct field *each = (table); (each)->key; (each)++)                                \
        if ((each)->parts & (part))
/* NOLINTEND(bugprone-macro-parentheses) */

const struct kind *kind_find(const char *name)
{
    for (size_t i = 0; name && i < KIND_COUNT; i++)
        if (strcmp(name, kinds[i].name) == 0)
            return &kinds[i];
    return NULL;
}

static struct list list_at(const void *value)
{
    struct list list;

    memcpy(&list, value, sizeof(list));
    return list;
}

static const size_t sizes[] = {
    [TEXT] = sizeof(char *),      [FLAG] = sizeof(bool),           [NUMBER] = sizeof(uint64_t),
    [ID] = sizeof(uint64_t),      [ADDRESS] = sizeof(struct addr), [KIND] = sizeof(void *),
    [LIST] = sizeof(struct list),
};

/* A list's items hold no list, so nothing goes more than one level down. */
static void each_text(const struct field *field, void *value, void (*visit)(void *text))
{
    struct list list = field->type == LIST ? list_at(value) : (struct list){0};

    for (size_t i = 0; i < list.count; i++)
        for (const struct field *member = field->items; member->key; member++)
            if (member->type == TEXT)
                visit(list.at + i * field->max + member->offset);
    if (field->type == TEXT)
        visit(value);
}

void spec_share_sources(struct spec *spec)
{
    ARRAY_EACH (source, &spec->sources)
        shared_text_share(&source->text);
    ARRAY_EACH (source, &spec->own_sources)
        shared_text_share(&source->text);
}

static void clear_field(const struct field *field, void *value)
{
    each_text(field, value, shared_text_release_at);
    if (field->type == LIST)
        free(list_at(value).at);
    memset(value, 0, sizes[field->type]);
}

static void duplicate_at(void *place)
{
    char **text = place;

    *text = *text ? xstrdup(*text) : NULL;
}

void spec_copy(struct spec *to, const struct spec *from, unsigned parts)
{
    EACH_FIELD (field, spec_fields, parts) {
        char *value = (char *)to + field->offset;

        clear_field(field, value);
        memcpy(value, (const char *)from + field->offset, sizes[field->type]);
        if (field->type == LIST) {
            struct list list = list_at(value), copy = {0};

            for (; copy.count < list.count; copy.count++) {
                copy.at = array_grow(copy.at, copy.count, field->max);
                memcpy(copy.at + copy.count * field->max, list.at + copy.count * field->max,
                       field->max);
            }
            memcpy(value, &copy, sizeof(copy));
        }
        each_text(field, value, duplicate_at);
    }
}

void spec_free(struct spec *spec)
{
    EACH_FIELD (field, spec_fields, ALL)
        clear_field(field, (char *)spec + field->offset);
}

void sources_add_files(struct sources *to, const struct sources *from)
{
    ARRAY_EACH (source, from) {
        struct source copy = {0};

        if (!source->file)
            continue;
        spec_set(&copy.file, source->file);
        spec_set(&copy.within, source->within);
        spec_set(&copy.pin, source->pin);
        ARRAY_ADD(to, copy);
    }
}

bool loans_add(struct loans *loans, const struct loan *loan)
{
    ARRAY_EACH (other, loans)
        if (strcmp(other->placeholder, loan->placeholder) == 0)
            return false;
    ARRAY_ADD(loans,
              (struct loan){xstrdup(loan->name), xstrdup(loan->placeholder), xstrdup(loan->hosts),
                            loan->header ? xstrdup(loan->header) : NULL});
    return true;
}

void labels_put(json_object *to, const char *key, const struct labels *labels, bool only_own)
{
    json_object *object = NULL;

    ARRAY_EACH (label, labels) {
        if (only_own && !label->is_own)
            continue;
        object = object ?: json_set(to, key, json_new());
        json_set_text(object, label->key, label->value);
    }
}

void binds_add(struct binds *binds, struct bind bind)
{
    bind.source = xstrdup(bind.source);
    bind.destination = xstrdup(bind.destination);
    ARRAY_ADD(binds, bind);
}

void binds_free(struct binds *binds)
{
    spec_free(&(struct spec){.binds = *binds});
    *binds = (struct binds){0};
}

void spec_set(char **field, const char *text)
{
    char *copy = text ? xstrdup(text) : NULL;

    shared_text_release_at(field);
    *field = copy;
}

/* ---- Writing ---- */

static json_object *write_text(const char *text)
{
    return text ? must(json_object_new_string(text)) : NULL;
}

/* NULL for what is left out, and reads back as zero. */
static json_object *write_value(enum type type, const void *value)
{
    char text[ADDR_TEXT_SIZE];

    if (type == TEXT)
        return write_text(*(char *const *)value);
    if (type == FLAG)
        return *(const bool *)value ? must(json_object_new_boolean(true)) : NULL;
    if (type == ADDRESS)
        return write_text(addr_format(value, text));
    if (type == KIND) {
        const struct kind *kind = *(const struct kind *const *)value;

        return kind ? write_text(kind->name) : NULL;
    }
    uint64_t number = *(const uint64_t *)value;

    if (number == 0 || type == NUMBER)
        return number ? must(json_object_new_int64((int64_t)number)) : NULL;
    snprintf(text, sizeof(text), "%llu", (unsigned long long)number);
    return write_text(text);
}

static json_object *write_item(const struct field *members, const char *item)
{
    if (!members->key[0])
        return write_value(members->type, item);
    json_object *object = json_new();

    EACH_FIELD (member, members, ALL) {
        json_object *value = write_value(member->type, item + member->offset);

        if (value)
            json_set(object, member->key, value);
    }
    return object;
}

static json_object *write_list(const struct field *field, struct list list)
{
    bool is_wanted = list.count > 0 || field->needed_in || (field->parts & SPEC_SOURCES);
    json_object *array = is_wanted ? json_new_array() : NULL;

    for (size_t i = 0; i < list.count; i++)
        json_push(array, write_item(field->items, list.at + i * field->max));
    return array;
}

json_object *spec_write(const struct spec *spec, enum spec_part part, json_object *object)
{
    EACH_FIELD (field, spec_fields, part) {
        const char *at = (const char *)spec + field->offset;
        json_object *value =
            field->type == LIST ? write_list(field, list_at(at)) : write_value(field->type, at);

        if (value)
            json_set(object, field->key, value);
    }
    return object;
}

/* ---- Reading ---- */

static bool read_value(const struct field *field, json_object *json, void *value)
{
    const char *text = json_text(json);

    if (field->type == FLAG) {
        *(bool *)value = json_object_get_boolean(json);
        return json_object_is_type(json, json_type_boolean);
    }
    if (field->type == NUMBER) {
        *(uint64_t *)value = (uint64_t)json_object_get_int64(json);
        return json_object_is_type(json, json_type_int) && *(uint64_t *)value <= field->max &&
               (*(uint64_t *)value || !field->needed_in);
    }
    if (!text)
        return false;
    if (field->type == ID)
        return parse_number(text, UINT64_MAX, value) == 0 &&
               (*(uint64_t *)value || !field->needed_in);
    if (field->type == ADDRESS)
        return addr_parse(text, value) == 0;
    if (field->type == KIND)
        return (*(const struct kind **)value = kind_find(text)) != NULL;
    *(char **)value = xstrdup(text);
    return true;
}

static bool read_item(const struct field *members, json_object *json, char *item)
{
    if (!members->key[0])
        return read_value(members, json, item);
    bool is_sound = json_object_is_type(json, json_type_object);

    EACH_FIELD (member, members, ALL) {
        json_object *value = is_sound ? json_object_object_get(json, member->key) : NULL;

        is_sound &= value ? read_value(member, value, item + member->offset) : !member->needed_in;
    }
    return is_sound;
}

static bool read_list(const struct field *field, json_object *json, void *value)
{
    bool is_sound = json_object_is_type(json, json_type_array);
    struct list list = {0};

    for (; is_sound && list.count < json_count(json); list.count++) {
        list.at = array_grow(list.at, list.count, field->max);
        is_sound = read_item(field->items, json_at(json, list.count),
                             memset(list.at + list.count * field->max, 0, field->max));
    }
    memcpy(value, &list, sizeof(list));
    return is_sound;
}

int spec_read(struct spec *spec, enum spec_part part, json_object *object, struct error *error)
{
    EACH_FIELD (field, spec_fields, part) {
        char *at = (char *)spec + field->offset;
        json_object *json = NULL;

        json_object_object_get_ex(object, field->key, &json);
        clear_field(field, at);
        if (!json ? field->needed_in & part
                  : !(field->type == LIST ? read_list : read_value)(field, json, at))
            return fail(error, -EBADMSG, "its \"%s\" is missing or malformed", field->key);
    }
    return 0;
}

void spec_remove(enum spec_part part, json_object *object)
{
    EACH_FIELD (field, spec_fields, part)
        json_object_object_del(object, field->key);
}

bool spec_has_server_inside(const struct spec *spec, const struct endpoint *server)
{
    return spec->own_netns && !spec->kind->is_of_pod && addr_is_loopback(&server->addr) &&
           !addr_is_docker_dns(&server->addr);
}

bool sandbox_name_is_valid(const char *name)
{
    if (!name || !isalnum((unsigned char)name[0]) || strlen(name) > SANDBOX_NAME_MAX)
        return false;
    while (isalnum((unsigned char)*name) || *name == '_' || *name == '.' || *name == '-')
        name++;
    return *name == '\0';
}
