/*
 * Control requests, one to a line, through the daemon's real handlers; or a state file. After each
 * request the harness checks that a restart would read back the policy that is in force.
 */
#include "tests/unit/daemon/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char first[] =
    "{\"op\":\"attach\",\"cgroup_id\":\"1\",\"kind\":\"run\",\"name\":\"a\","
    "\"container_id\":\"abc\",\"policy\":\"a.test\\nb.test:443\\n\"}";

/* Returns whether it is one. What is read of it must be stored so that it reads back the same. */
static bool check_state(const char *text, size_t len)
{
    AUTO_SPEC struct spec spec = {0};
    AUTO(rules_release) struct rules rules = {0};
    struct error error;

    file_replace(PATH_STATE "/1.json", text, len, 0);
    bool is_state = state_load(1, &spec, &rules, &error) == 0;

    if (is_state && compiling_renew(&spec, &rules, &error) == 0) {
        assert(state_save(1, &spec, &rules, &error) == 0);
        check_restart(&(struct sandbox){.config.id = 1, .spec = spec, .rules = rules});
    }
    state_remove(1);
    return is_state;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *at = (const char *)data, *end = at + size;

    harness_start();
    if (check_state(at, size))
        return 0;
    json_object_put(handle(first, strlen(first)));
    for (const char *line_end; at < end; at = line_end + 1) {
        line_end = memchr(at, '\n', (size_t)(end - at)) ?: end;
        json_object_put(handle(at, (size_t)(line_end - at)));
    }
    harness_stop();
    return 0;
}
