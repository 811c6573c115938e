/*
 * The resolver without a kernel, a daemon or a network. These definitions take the place of
 * maps.c and to_daemon.c, and check at every write that no grant refers to a missing name.
 */
#pragma once

#include "resolver/grants/eviction.h"
#include "resolver/grants/maps.h"
#include "resolver/serve/descriptors.h"
#include "resolver/serve/notice.h"
#include "resolver/serve/policies.h"
#include "resolver/serve/serve.h"
#include "resolver/to_daemon.h"
#include "resolver/upstream/cache.h"

#include "packets.h"

#define MAP_SIZE 320
#define SANDBOXES 4

static struct {
    struct name_key name_keys[MAP_SIZE]; /* an owner of 0 marks a free place */
    struct name names[MAP_SIZE];
    struct grant_key grant_keys[MAP_SIZE];
    struct grant grants[MAP_SIZE];
    int name_error, grant_error;
    unsigned grant_writes;
} kernel;

static char events[8192];

static inline int find_key(const void *keys, const void *key, size_t size)
{
    for (int i = 0; i < MAP_SIZE; i++)
        if (memcmp((const char *)keys + i * size, key, size) == 0)
            return i;
    return -1;
}

static inline int find_name(uint64_t owner, uint32_t id)
{
    return find_key(kernel.name_keys, &(struct name_key){owner, id, 0}, sizeof(struct name_key));
}

static inline int find_grant(uint64_t owner, struct addr addr)
{
    return find_key(kernel.grant_keys, &(struct grant_key){owner, addr}, sizeof(struct grant_key));
}

static inline uint64_t owner_of_page(uint64_t owner)
{
    return grant_page_owner(owner, owner >> GRANT_PAGE_SHIFT & (GRANT_PAGES - 1));
}

void maps_open(int grants_fd, int names_fd)
{
    (void)grants_fd, (void)names_fd;
}

int maps_add_name(struct name_key key, const char *name)
{
    int at = find_name(0, 0);

    if (kernel.name_error || find_key(kernel.name_keys, &key, sizeof(key)) >= 0)
        return kernel.name_error ?: -EEXIST;
    kernel.name_keys[at] = key;
    name_pack(name, &kernel.names[at]);
    return 0;
}

void maps_delete_name(struct name_key key)
{
    for (size_t i = 0; i < (size_t)MAP_SIZE * GRANT_SLOTS; i++)
        assert_false(owner_of_page(kernel.grant_keys[i / GRANT_SLOTS].owner) == key.owner &&
                     kernel.grants[i / GRANT_SLOTS].slots[i % GRANT_SLOTS].name_id == key.id);
    kernel.name_keys[find_key(kernel.name_keys, &key, sizeof(key))] = (struct name_key){0};
}

int maps_set_grant(uint64_t owner, const struct addr *addr, const struct grant *grant)
{
    int at = find_grant(owner, *addr);

    for (size_t i = 0; i < GRANT_SLOTS && grant->slots[i].name_id; i++)
        assert_true(find_name(owner_of_page(owner), grant->slots[i].name_id) >= 0);
    if (kernel.grant_error)
        return kernel.grant_error;
    at = at >= 0 ? at : find_grant(0, (struct addr){0});
    kernel.grant_keys[at] = (struct grant_key){owner, *addr};
    kernel.grants[at] = *grant;
    kernel.grant_writes++;
    return 0;
}

void maps_delete_grant(uint64_t owner, const struct addr *addr)
{
    kernel.grant_keys[find_grant(owner, *addr)] = (struct grant_key){0};
}

int maps_read_names(name_visitor *visit)
{
    for (size_t i = 0; i < MAP_SIZE; i++)
        if (kernel.name_keys[i].owner)
            visit(&kernel.name_keys[i], &kernel.names[i]);
    return 0;
}

int maps_read_grants(grant_visitor *visit)
{
    for (size_t i = MAP_SIZE; i-- > 0;)
        if (kernel.grant_keys[i].owner)
            visit(&kernel.grant_keys[i], &kernel.grants[i]);
    return 0;
}

bool to_daemon_try(const struct link_message *message)
{
    static const char *const verdicts[] = {"deny", "audit", "use", "fail"};
    size_t used = strlen(events);

    snprintf(events + used, sizeof(events) - used, "%s%s %s %s", used ? "; " : "",
             verdicts[message->event.verdict], reason_name(message->event.reason),
             message->event.name);
    return true;
}

void to_daemon_done(uint32_t serial)
{
    (void)serial;
}

/* Those since the last call. */
static inline const char *take_events(void)
{
    static char taken[sizeof(events)];

    notice_flush();
    memcpy(taken, events, sizeof(events));
    events[0] = '\0';
    return taken;
}

static inline struct addr addr_of(const char *text)
{
    struct addr addr;

    assert_int_equal(addr_parse(text, &addr), 0);
    return addr;
}

/* The names that the kernel has for an address, in order. */
static inline const char *granted(const struct sandbox *sandbox, const char *address)
{
    static char list[HELD_SLOTS_MAX * DNS_NAME_SIZE];
    char *end = list, name[DNS_NAME_SIZE];

    *end = '\0';
    for (size_t i = 0; i < HELD_SLOTS_MAX; i++) {
        int at = find_grant(grant_page_owner(sandbox->id, i / GRANT_SLOTS), addr_of(address));
        uint32_t id = at < 0 ? 0 : kernel.grants[at].slots[i % GRANT_SLOTS].name_id;

        if (!id)
            break;
        end = stpcpy(stpcpy(end, i ? " " : ""),
                     name_unpack(&kernel.names[find_name(sandbox->id, id)], name));
    }
    return list;
}

static inline void set_policy(struct sandbox *sandbox, const char *text)
{
    static uint64_t number;
    struct policy policy = {0};

    policy_load(&policy, text, &(struct error){""});
    policies_add(++number, policy);
    policies_give(sandbox, number);
}

static inline struct sandbox *new_sandbox(uint32_t number, const char *policy)
{
    struct sandbox *sandbox = sandbox_new(1 + number, number, NULL, 0);

    sandbox->events_per_second = 100;
    set_policy(sandbox, policy);
    return sandbox;
}

static inline void upstream_says(const char *name, uint16_t type, const char *const *records)
{
    const struct packet *packet = pack(new_reply(name, type, records));
    struct question question = question_of(name, type);
    AUTO_FREE struct answer *answer = NULL;

    assert_int_equal(answer_parse(&question, ID, packet->bytes, packet->len, &answer), 0);
    cache_store(servers_of_host.id, &question, answer, answer->ttl);
}

/* The reply as describe() has it, or "later". */
static inline const char *ask(struct sandbox *sandbox, const char *name, uint16_t type)
{
    const struct packet *packet = pack(new_query(name, type));
    uint8_t out[DNS_EDNS_SIZE];
    size_t len = serve_query(sandbox, &(struct client){.fd = -1}, packet->bytes, packet->len, out);

    return len ? describe(out, len) : "later";
}

/* Has upstream say that `name` is at `address`, and returns whether the sandbox is told. */
static inline bool resolves(struct sandbox *sandbox, const char *name, const char *address)
{
    uint16_t type = strchr(address, ':') ? LDNS_RR_TYPE_AAAA : LDNS_RR_TYPE_A;
    AUTO_FREE char *record =
        xasprintf("%s. 10 %s %s", name, type == LDNS_RR_TYPE_A ? "A" : "AAAA", address);

    upstream_says(name, type, RECORDS(record));
    return text_starts_with(ask(sandbox, name, type), "NOERROR;");
}

/* Name number `name` at address number `address`. */
static inline bool resolves_numbered(struct sandbox *sandbox, int name, int address)
{
    AUTO_FREE char *name_text = xasprintf("n%d.w.test", name);
    AUTO_FREE char *address_text = xasprintf("192.0.2.%d", address);

    return resolves(sandbox, name_text, address_text);
}

static inline void pass_seconds(uint64_t seconds)
{
    resolver.now_ns += seconds * NS_PER_S;
}

static inline int harness_start(void **state)
{
    struct config config;

    (void)state;
    config_init(&config);
    resolver.limits = config.dns;
    resolver.loop = resolver.loop ?: event_base_new();
    resolver.counters =
        xcalloc(1, sizeof(struct dns_counters) + SANDBOXES * sizeof(struct dns_sandbox_counters));
    pass_seconds(1000);
    map_budget[HOLDING_GRANTS] = map_budget[HOLDING_NAMES] = MAP_SIZE;
    descriptors_budget(1 << 20);
    events[0] = '\0';
    return 0;
}

/* Every test also shows that an ended sandbox leaves nothing in the maps. */
static inline int harness_stop(void **state)
{
    (void)state;
    for (uint64_t id = 1; id <= SANDBOXES; id++) {
        if (sandbox_find(id))
            sandbox_free(sandbox_find(id));
        table_free(table_of(id));
    }
    for (size_t i = 0; i < MAP_SIZE; i++)
        assert_int_equal(kernel.name_keys[i].owner | kernel.grant_keys[i].owner, 0);
    assert_int_equal(resolver.counters->names | resolver.counters->total.grants, 0);
    cache_clear();
    free(resolver.counters);
    memset(&kernel, 0, sizeof(kernel));
    return 0;
}

#define HARNESS_TEST(name) cmocka_unit_test_setup_teardown(name, harness_start, harness_stop)
