/* The sweep, over one made-up socket at a time. */
#include <netinet/tcp.h>

#include "loader/connections.h"
#include "loader/maps.h"

#include "tests/unit/loader/compiled.h"
#include "tests/unit/loader/fake_maps.h"

#define SANDBOX 5
#define PEER "192.0.2.1"

static struct diag_socket the_socket;
static struct flow mark;
static bool has_listener;

int diag_list(int diag, const struct diag_query *query)
{
    (void)diag;
    if (query->protocol == the_socket.protocol &&
        (query->states & 1U << the_socket.state || has_listener))
        query->visit(&the_socket, query->arg);
    return 0;
}

static bool owns_cgroup(const struct sandbox_config *config, uint64_t cgroup_id)
{
    return cgroup_id == config->id;
}

/* A TCP connection to PEER that an earlier ruleset admitted. */
static int connect_to_peer(void **state)
{
    (void)state;
    fake_maps_clear();
    has_listener = false;
    the_socket = (struct diag_socket){
        .protocol = PROTOCOL_TCP, .state = TCP_ESTABLISHED, .cgroup_id = SANDBOX, .mark = &mark};
    endpoint_parse("10.200.0.2:40000", 0, &the_socket.local);
    endpoint_parse(PEER, 7, &the_socket.peer);
    mark = (struct flow){
        .epoch = 1, .ruleset = 1, .addr = the_socket.peer.addr, .port = 7, .state = FLOW_OPEN};
    return 0;
}

static void grant(uint32_t id, const char *chain)
{
    struct grant_key key = {SANDBOX, the_socket.peer.addr};
    struct grant value = {0};
    char text[NAME_LEN_MAX + 1];
    struct name name;

    for (uint32_t step = 0; chain; step++) {
        chain = chain_next(chain, text);
        name_pack(text, &name);
        bpf_map_update_elem(MAP_NAMES, &(struct name_key){SANDBOX, id, step}, &name, 0);
    }
    bpf_map_lookup_elem(MAP_GRANTS, &key, &value);
    value.slots[id - 1].name_id = id; /* long expired, which a live flow does not mind */
    bpf_map_update_elem(MAP_GRANTS, &key, &value, 0);
}

/* "stays", or the reason and the name of its event. */
static const char *fate_under(const char *policy)
{
    static char fate[512];
    AUTO_RULESET struct ruleset ruleset = ruleset_of(2, policy, "");
    struct sandbox_config config = {.id = SANDBOX, .ruleset = 2, .epoch = 1};
    struct sweep sweep = {
        .kernel = &fake_kernel, .config = &config, .ruleset = &ruleset, .owns_cgroup = owns_cgroup};

    assert_int_equal(ruleset_write(&fake_kernel, &ruleset), 0);
    assert_int_equal(sweep_find(&sweep, -1), 0);
    ruleset_delete(&fake_kernel, &ruleset);
    strcpy(fate, "stays");
    ARRAY_EACH (victim, &sweep.victims)
        snprintf(fate, sizeof(fate), "%s %s", reason_name(victim->event.reason),
                 victim->event.name);
    free(sweep.victims.at);
    return fate;
}

static void a_flow_outlives_its_grant_but_not_its_entry(void **state)
{
    (void)state;
    name_pack("a.test", &mark.name);
    assert_string_equal(fate_under("a.test:7"), "stays");
    assert_string_equal(fate_under("a.test:8"), "port-not-listed a.test");
    assert_string_equal(fate_under("* !a.test"), "denied a.test");
    assert_string_equal(fate_under("a.test !" PEER), "denied ");
}

static void a_denial_on_the_chain_ends_it_unless_another_name_admits(void **state)
{
    (void)state;
    name_pack("a.test", &mark.name);
    grant(1, "a.test hop.test cdn.test");
    grant(2, "b.test");
    assert_string_equal(fate_under("a.test !cdn.test:8"), "stays");
    assert_string_equal(fate_under("a.test !cdn.test:7"), "denied a.test");
    assert_string_equal(fate_under("mode=audit !hop.test"), "denied a.test");
    assert_string_equal(fate_under("a.test b.test !cdn.test:7"), "stays");
}

static void a_shown_name_needs_both_its_entry_and_a_grant(void **state)
{
    (void)state;
    name_pack("shown.test", &mark.name);
    mark.name_role = NAME_SHOWN;
    grant(1, "a.test");
    assert_string_equal(fate_under("a.test shown.test"), "stays");
    assert_string_equal(fate_under("shown.test"), "name-not-listed a.test");
    assert_string_equal(fate_under("a.test"), "server-name shown.test");
    assert_string_equal(fate_under("* !shown.test"), "denied shown.test");
}

static void what_is_not_the_sandboxs_own_outbound_flow_stays(void **state)
{
    (void)state;
    assert_string_equal(fate_under(""), "not-listed ");
    mark.state = FLOW_INBOUND;
    assert_string_equal(fate_under(""), "stays");
    the_socket.mark = NULL;
    assert_string_equal(fate_under(""), "not-listed ");
    has_listener = true;
    assert_string_equal(fate_under(""), "stays");
    has_listener = false;
    the_socket.cgroup_id = SANDBOX + 1;
    assert_string_equal(fate_under(""), "stays");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_flow_outlives_its_grant_but_not_its_entry, connect_to_peer),
        cmocka_unit_test_setup(a_denial_on_the_chain_ends_it_unless_another_name_admits,
                               connect_to_peer),
        cmocka_unit_test_setup(a_shown_name_needs_both_its_entry_and_a_grant, connect_to_peer),
        cmocka_unit_test_setup(what_is_not_the_sandboxs_own_outbound_flow_stays, connect_to_peer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
