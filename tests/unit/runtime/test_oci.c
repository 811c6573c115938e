#include "confine/capabilities.h"
#include "inspector/oci_rewrite.h"
#include "inspector/origin.h"
#include "runtime/hook.h"
#include "tests/unit/runtime/quoting.h"

#define OWN "'linux':{'namespaces':[{'type':'pid'},{'type':'mount'}]}"
#define HEX16 "0123456789abcdef"
#define ID HEX16 HEX16 HEX16 HEX16
#define OTHER_ID HEX16 HEX16 HEX16 "aaaaaaaaaaaaaaaa"

static const struct oci_plan plan = {0};
static struct error error;

static void every_set_and_spelling_loses_the_bypassing_capabilities(void **state)
{
    AUTO_JSON json_object *process =
        json("{'env':['AGENT_ALLOWED_EGRESS=a','A=b','AGENT_ALLOWED_EGRESS=c','AGENT_ALLOWED_"
             "EGRESS_=d'],"
             "'capabilities':{'bounding':['CAP_NET_RAW','CAP_NET_RAW','CAP_KILL','cap_net_admin'],"
             "'ambient':['NET_RAW'],'future':['CAP_NET_ADMIN','CAP_SYS_NICE']}}");
    AUTO_JSON json_object *expected =
        json("{'env':['A=b','AGENT_ALLOWED_EGRESS_=d','AGENT_ALLOWED_EGRESS=*'],"
             "'capabilities':{'bounding':['CAP_KILL'],'ambient':[],'future':['CAP_SYS_NICE']}}");

    (void)state;
    assert_string_equal(oci_variable(process, OCI_POLICY_VARIABLE), "c");
    assert_int_equal(oci_confine_process(process, CAPABILITY(SYS_NICE), &error), 0);
    oci_set_environment(process, false);
    assert_non_null(oci_variable(process, OCI_POLICY_VARIABLE "_NOTE"));
    json_object_array_del_idx(json_get(process, "env", json_type_array), 3, 1);
    assert_string_equal(json_line(process), json_line(expected));
}

static void each_refusal_names_its_cause(void **state)
{
    static const char *const cases[][2] = {
        {"[]", "no process"},
        {"{'process':{'capabilities':{'inheritable':['CAP_BPF']}}," OWN "}", "CAP_BPF"},
        {"{'process':{'capabilities':{'bounding':['CAP_KILL,CAP_BPF']}}," OWN "}", "unknown"},
        {"{'process':{'capabilities':{'bounding':[13]}}," OWN "}", "unknown capability 13"},
        {"{'process':{'env':['AGENT_GATEWAY_HOST=g']}," OWN "}", "AGENT_GATEWAY_HOST"},
        {"{'process':{}}", "host's PID"},
        {"{'process':{},'linux':{'namespaces':[{'type':'pid','path':'/p'}]}}", "shared PID"},
        {"{'process':{},'linux':{'namespaces':[{'type':'pid'}]}}", "mount namespace"},
        {"{'process':{},'linux':{'namespaces':[{'type':'pid'},{'type':'mount'},"
         "{'type':'cgroup','path':'/c'}]}}",
         "cgroup namespace"},
        {"{'process':{},'mounts':[{'destination':'/c','type':'cgroup2','options':['ro','rw']}]," OWN
         "}",
         "cgroups at /c"},
        {"{'process':{},'mounts':[{'destination':'/s','type':'sysfs'}]," OWN "}", "sysfs at /s"},
        {"{'process':{},'mounts':[{'destination':'/p','type':'proc'}]," OWN "}", "/p/sys"},
        {"{'process':{},'mounts':[{'destination':'/c','type':'cgroup'}],'linux':{'namespaces':"
         "[{'type':'pid'},{'type':'mount'},{'type':'user'}],'uidMappings':[{'hostID':0}]}}",
         "cgroups at /c"},
        {"{'process':{},'mounts':[null]," OWN "}", "no destination"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_JSON json_object *config = json(cases[i][0]);

        assert_true(oci_rewrite(config, &plan, &error) < 0);
        assert_holds(error.text, cases[i][1]);
    }
}

static void exec_adds_only_known_and_harmless_capabilities(void **state)
{
    static const char *const cases[][2] = {
        {"['CAP_KILL','CAP_NEW']", "unknown capability 'CAP_NEW'"},
        {"['CAP_KILL','CAP_BPF']", "CAP_BPF"},
        {"['net_raw']", "get past the policy"},
    };
    AUTO_JSON json_object *harmless = json("['CAP_KILL']");

    (void)state;
    assert_int_equal(oci_check_added(harmless, 0, &error), 0);
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_JSON json_object *names = json(cases[i][0]);

        assert_true(oci_check_added(names, 0, &error) < 0);
        assert_holds(error.text, cases[i][1]);
    }
}

static void an_annotation_counts_only_beside_the_hook(void **state)
{
    AUTO_JSON json_object *config =
        json("{'process':{},'annotations':{'postern.sources':'forged'}," OWN "}");

    (void)state;
    assert_null(oci_saved_sources(config));
    assert_int_equal(oci_rewrite(config, &plan, &error), 0);
    hook_set(config, "/hook", &(struct spec){0}, false);
    assert_string_equal(oci_saved_sources(config), "[]");
}

static void the_topmost_mount_holds_a_path(void **state)
{
    AUTO_JSON json_object *config =
        json("{'mounts':[{'destination':'/etc/agent/list'},{'destination':'etc//./agent/'},"
             "{'destination':'/etc/age'},{'destination':'/etc/agent/list/more'}]}");
    json_object *mounts = json_get(config, "mounts", json_type_array);
    const char *rest = NULL;

    (void)state;
    assert_ptr_equal(oci_mount_holding(config, "/etc/agent/list", &rest), json_at(mounts, 1));
    assert_string_equal(rest, "/list");
    assert_null(oci_mount_holding(config, "/etc/hosts", &rest));
}

static void only_another_containers_file_is_shared(void **state)
{
    AUTO_JSON json_object *config =
        json("{'mounts':[{'destination':'/a','type':'bind','source':'/containers/" ID "/hosts'},"
             "{'destination':'/b','type':'bind','source':'/containers/" OTHER_ID "/hosts'},"
             "{'destination':'/c','type':'bind','source':'/home/containers/hosts'}]}");
    const struct spec spec = {.kind = &kinds[KIND_RUNTIME], .container_id = ID};

    (void)state;
    assert_null(origin_shared_mount(config, "/bundle", &spec, "/a"));
    assert_non_null(origin_shared_mount(config, "/bundle", &spec, "/b"));
    assert_null(origin_shared_mount(config, "/bundle", &spec, "/c"));
}

static void any_id_gives_a_valid_name(void **state)
{
    AUTO_SPEC struct spec shortened = {0};
    AUTO_SPEC struct spec mended = {0};

    (void)state;
    assert_int_equal(
        origin_identify(&(struct origin){.id = ID, .bundle = "/nowhere"}, &shortened, &error), 0);
    assert_int_equal(
        origin_identify(&(struct origin){.id = "_my+job.1", .bundle = "/nowhere"}, &mended, &error),
        0);
    assert_string_equal(shortened.name, "0123456789ab");
    assert_string_equal(mended.name, "0my-job.1");
    assert_null(shortened.engine_dir);
    assert_string_equal(mended.engine_dir, "/nowhere");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_set_and_spelling_loses_the_bypassing_capabilities),
        cmocka_unit_test(each_refusal_names_its_cause),
        cmocka_unit_test(exec_adds_only_known_and_harmless_capabilities),
        cmocka_unit_test(an_annotation_counts_only_beside_the_hook),
        cmocka_unit_test(the_topmost_mount_holds_a_path),
        cmocka_unit_test(only_another_containers_file_is_shared),
        cmocka_unit_test(any_id_gives_a_valid_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
