#include "protocol/spec.h"

#include "tests/unit/unit.h"

/* Every key that any part has. */
/* clang-format off */
#define WHOLE \
    "{'name':'n','kind':'attach','container_id':'c','socket':'/s','cgroup_id':'18446744073709551615'," \
    "'fresh':true,'again':true,'lost':true,'home':'/h','netns_path':'/n','engine_dns':'10.0.0.1'," \
    "'hosts':[{'name':'h','address':'::1','engines':true}],'offered':'o','engines_servers':true," \
    "'weak':['w','x','y'],'knows_writes':true,'uid':8," \
    "'binds':[{'source':'/a','destination':'/b','writable':true,'submounts':true}]," \
    "'sources':[{'file':'/v/f','within':'/v','pin':'1'},{'origin':'o','text':'t'}],'policy':'p','doubts':'d'," \
    "'own_policy':'q','own_sources':[{'file':'/g'}],'updated':true,'policy_bytes':3," \
    "'spent':[{'limit':'1'},{'limit':'2','used':'9'}],'ca':'c','ca_key':'k'," \
    "'started':4,'epoch':5,'netns_cookie':'6','own_netns':true," \
    "'nameservers':'a','search':'b','own_domain':'c','uplinks':true,'dns_port':7}"
/* clang-format on */

static struct error error;

/* With ' for ". */
static json_object *json(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);

    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return must(json_parse(copy, strlen(copy)));
}

static void what_is_read_is_copied_and_written_alike(void **state)
{
    static const enum spec_part parts[] = {SPEC_REQUEST, SPEC_STATE, SPEC_RECORD, SPEC_LIFELONG};
    AUTO_JSON json_object *whole = json(WHOLE);
    AUTO_JSON json_object *written = json_new();

    (void)state;
    for (size_t i = 0; i < COUNT(parts); i++) {
        AUTO_SPEC struct spec read = {0};
        AUTO_SPEC struct spec copy = {0};

        assert_int_equal(spec_read(&read, parts[i], whole, &error), 0);
        spec_copy(&copy, &read, parts[i]);
        spec_write(&copy, parts[i], written);
    }
    assert_true(json_object_equal(written, whole));
}

static void a_part_leaves_the_rest_alone(void **state)
{
    AUTO_JSON json_object *whole = json(WHOLE);
    AUTO_JSON json_object *update = json("{'policy':'q','name':'other'}");
    AUTO_SPEC struct spec spec = {0};

    (void)state;
    assert_int_equal(spec_read(&spec, SPEC_STATE, whole, &error), 0);
    assert_int_equal(spec_read(&spec, SPEC_POLICY, update, &error), 0);
    assert_string_equal(spec.policy, "q");
    assert_int_equal(spec.sources.count, 0);
    assert_string_equal(spec.name, "n");
    assert_int_equal(spec.spent.at[1].used, 9);
}

static void damage_names_its_key(void **state)
{
    static const char *const cases[][2] = {
        {"name", "[null]"},
        {"name", "['a\\u0000b']"},
        {"kind", "['pet']"},
        {"epoch", "[0]"},
        {"epoch", "['5']"},
        {"dns_port", "[65536]"},
        {"dns_port", "[-1]"},
        {"netns_cookie", "[6]"},
        {"own_netns", "[1]"},
        {"weak", "[['w',7]]"},
        {"hosts", "[[{'name':'h'}]]"},
        {"hosts", "[[{'name':'h','address':'10.1'}]]"},
        {"spent", "[{}]"},
        {"spent", "[[{'limit':'1','used':9}]]"},
        {"sources", "[['/f']]"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_JSON json_object *whole = json(WHOLE);
        AUTO_JSON json_object *value = json(cases[i][1]);
        AUTO_SPEC struct spec spec = {0};

        json_set(whole, cases[i][0], json_object_get(json_at(value, 0)));
        assert_int_equal(spec_read(&spec, SPEC_STATE, whole, &error), -EBADMSG);
        assert_holds(error.text, cases[i][0]);
    }
}

static void a_long_source_is_shared_and_outlasts_each_of_its_specs(void **state)
{
    AUTO_FREE char *text = xasprintf("%1000s", "a.test");
    AUTO_SPEC struct spec copy = {0};
    struct spec specs[3] = {0};

    (void)state;
    for (size_t i = 0; i < COUNT(specs); i++) {
        ARRAY_ADD(&specs[i].sources, (struct source){.text = xstrdup(text)});
        spec_share_sources(&specs[i]);
        spec_share_sources(&specs[0]);
        assert_ptr_equal(specs[i].sources.at[0].text, specs[0].sources.at[0].text);
    }
    spec_copy(&copy, &specs[0], SPEC_SOURCES);
    spec_free(&copy);
    spec_free(&specs[0]);
    spec_set(&specs[1].sources.at[0].text, "b.test");
    spec_free(&specs[1]);
    assert_string_equal(specs[2].sources.at[0].text, text);
    spec_free(&specs[2]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_read_is_copied_and_written_alike),
        cmocka_unit_test(a_part_leaves_the_rest_alone),
        cmocka_unit_test(damage_names_its_key),
        cmocka_unit_test(a_long_source_is_shared_and_outlasts_each_of_its_specs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
