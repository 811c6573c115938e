/* What postern-runc takes from an inspector or a compiler that lies. */
#include <sys/socket.h>

#include "base/file.h"
#include "base/message.h"
#include "policies/sources.h"
#include "runtime/accept.h"
#include "runtime/inspection.h"
#include "tests/unit/runtime/quoting.h"

#define SPEC "'kind':'runtime','name':'job','container_id':'job','fresh':true"
#define PROCESS "'env':['A=b'],'capabilities':{'bounding':['CAP_KILL']}"
#define BIND(source, destination, mode)                                                            \
    "{'source':'" source "','destination':'" destination "','options':['rbind','" mode "']}"
#define WRITABLE BIND("/usr", "/work", "rw")
#define READ_ONLY BIND("/etc", "/etc/agent", "ro")
#define CONFIG                                                                                     \
    "{'process':{'cwd':'/','capabilities':{'bounding':['CAP_KILL','CAP_NET_RAW']}},"               \
    "'mounts':[" WRITABLE "," READ_ONLY "]}"

static struct error error;

/* Each part may be NULL, for an honest one. Returns the config that root would write, or NULL. */
static json_object *accept_parts(const char *spec, const char *process, const char *mounts)
{
    AUTO_FREE char *text =
        xasprintf("{'spec':{" SPEC "%s},'process':{" PROCESS "%s},'mounts':[%s],'hooks':{}}",
                  spec ?: "", process ?: "", mounts ?: WRITABLE "," READ_ONLY);
    AUTO_JSON json_object *result = json(text);
    AUTO(bundle_free)
    struct bundle bundle = {.id = "job", .path = xstrdup("/bundle"), .config = json(CONFIG)};

    if (accept_container(&bundle, result, &error)) {
        assert_string_equal(error.text, ACCEPT_MALFORMED);
        return NULL;
    }
    assert_null(bundle.spec.info);
    return TAKE(bundle.config);
}

static void only_the_known_parts_are_taken(void **state UNUSED)
{
    AUTO_JSON json_object *config =
        accept_parts(",'info':'anothers','sources':[{'file':'/etc/egress-allowlist.txt'}]",
                     ",'cwd':'/elsewhere','user':{'uid':0}", NULL);
    AUTO_JSON json_object *expected =
        json("{'process':{'cwd':'/'," PROCESS "},'mounts':[" WRITABLE "," READ_ONLY "]}");

    assert_true(json_object_equal(config, expected));
}

static void a_spec_is_of_this_container_alone(void **state UNUSED)
{
    static const char *const lies[] = {
        ",'container_id':'another'",
        ",'cgroup_id':'7'",
        ",'kind':'attach'",
        ",'kind':'run'",
        ",'name':'../job'",
        ",'netns_path':'/proc/1/ns/net'",
        ",'again':true",
        ",'hosts':7",
        ",'sources':[{'file':'/etc/passwd'}]",
        ",'sources':[{'origin':'a','text':'b','pin':'1'}]",
        ",'home':'/tmp/overlay-containers/job','lacks_labels':true",
    };

    for (size_t i = 0; i < COUNT(lies); i++)
        assert_null(accept_parts(lies[i], NULL, NULL));
}

static void no_capability_is_gained_and_none_that_bypasses_is_kept(void **state UNUSED)
{
    static const char *const lies[] = {
        ",'capabilities':{'bounding':['CAP_SYS_ADMIN']}",
        ",'capabilities':{'ambient':['CAP_KILL']}",
        ",'capabilities':{'bounding':['CAP_NET_RAW']}",
        ",'capabilities':null",
        ",'env':[{}]",
    };

    for (size_t i = 0; i < COUNT(lies); i++)
        assert_null(accept_parts(NULL, lies[i], NULL));
}

static void no_mount_is_gained_lost_moved_or_opened(void **state UNUSED)
{
    static const char *const lies[] = {
        WRITABLE,
        READ_ONLY "," WRITABLE,
        BIND("/", "/host", "ro") "," WRITABLE "," READ_ONLY,
        WRITABLE "," READ_ONLY "," BIND("/", "/host", "ro"),
        WRITABLE "," BIND("/usr/..", "/work/..", "ro") "," READ_ONLY,
        WRITABLE "," BIND("/usr/bin", "/elsewhere", "ro") "," READ_ONLY,
        WRITABLE "," BIND("/etc", "/etc/agent", "rw"),
        WRITABLE "," BIND("/var", "/etc/agent", "ro"),
        WRITABLE "," READ_ONLY "," BIND("/etc/passwd", "/etc/agent/passwd", "rw"),
    };
    AUTO_JSON json_object *pinned =
        accept_parts(NULL, NULL, WRITABLE "," BIND("/usr/bin", "/work/bin", "ro") "," READ_ONLY);
    AUTO_JSON json_object *closed =
        accept_parts(NULL, NULL, BIND("/usr", "/work", "ro") "," READ_ONLY);

    assert_int_equal(json_count(json_get(pinned, "mounts", json_type_array)), 3);
    assert_true(
        json_lists(json_at(json_get(closed, "mounts", json_type_array), 0), "options", "ro"));
    for (size_t i = 0; i < COUNT(lies); i++)
        assert_null(accept_parts(NULL, NULL, lies[i]));
}

/* The inspector has sent this file, or nothing, and then waits. */
static const char *failure_after(int file)
{
    AUTO(bundle_free) struct bundle bundle = {.id = "job"};
    json_object *result = NULL;
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    if (file >= 0)
        assert_int_equal(message_send(pair[1], "", 1, &file, 1), 1);
    assert_true(inspection_follow(pair[0], 1, &bundle, &result, &error) < 0);
    assert_null(result);
    close(pair[0]);
    close(pair[1]);
    close_at(&file);
    return error.text;
}

static void an_inspection_fails_with_its_cause(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"{", ACCEPT_MALFORMED},
        {"[]", ACCEPT_MALFORMED},
        {"{\"ask\":\"anything\"}", ACCEPT_MALFORMED},
        {"{\"ask\":\"make-stand-in\"}", ACCEPT_MALFORMED}, /* only at `create` */
        {"{\"error\":\"a\\u001b[2J\"}", "a?[2J"},
    };
    int never_written[2];

    for (size_t i = 0; i < COUNT(cases); i++)
        assert_string_equal(failure_after(file_in_memory(cases[i][0], strlen(cases[i][0]))),
                            cases[i][1]);
    assert_int_equal(pipe(never_written), 0);
    assert_string_equal(failure_after(never_written[0]), ACCEPT_MALFORMED);
    assert_holds(failure_after(-1), "took more than");
}

static void a_policy_comes_back_whole_and_printable(void **state UNUSED)
{
    static const char *const lies[][2] = {
        {"{'text':'a'}", "{'bytes':1}"},
        {"{'text':'a'}", "{'policy':'a\\u001b\\n','bytes':1}"},
        {"{'text':'a'}", "{'policy':'a\\n','bytes':1,'warnings':'\\r\\n'}"},
        {"{'text':'a'}", "{'policy':'a\\n','bytes':-1}"},
        {"{'text':'a'}", "{'policy':'a\\n','bytes':1,'entries':['*']}"},
        {"{'text':'a'}", "{'errors':''}"},
        {"{'errno':2}", "{'policy':'a\\n','bytes':1}"},
    };

    for (size_t i = 0; i < COUNT(lies); i++) {
        AUTO_FREE char *text = xasprintf("{'sources':[%s]}", lies[i][0]);
        AUTO_JSON json_object *request = json(text);
        AUTO_JSON json_object *result = json(lies[i][1]);
        AUTO_SPEC struct spec spec = {0};
        AUTO_FREE char *errors = NULL;

        assert_int_equal(sources_take(&spec, request, result, &errors), -EINVAL);
        assert_holds(errors, "malformed result");
        assert_null(spec.policy);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_known_parts_are_taken),
        cmocka_unit_test(a_spec_is_of_this_container_alone),
        cmocka_unit_test(no_capability_is_gained_and_none_that_bypasses_is_kept),
        cmocka_unit_test(no_mount_is_gained_lost_moved_or_opened),
        cmocka_unit_test(an_inspection_fails_with_its_cause),
        cmocka_unit_test(a_policy_comes_back_whole_and_printable),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
