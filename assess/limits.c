/* Controls on resources. A limit counts when the kernel shows it on the container's own cgroup. */
#include "assess/assess.h"

/* `settings` are the engine's words for the limit, and end with NULL. */
static struct finding check_limit(const struct subject *subject, const char *file,
                                  const char *const *settings)
{
    AUTO_FREE char *value = assess_read_line(subject->container.cgroup, file);

    if (value)
        return finding(text_starts_with(value, "max") ? RESULT_FAIL : RESULT_PASS, "%s is %s", file,
                       value);
    for (; *settings; settings++)
        if (json_get_int(subject->container.host_config, *settings, 0) > 0)
            return finding(RESULT_NOT_CHECKED,
                           "the engine has %s set, but cgroup v2 has no %s to confirm it",
                           *settings, file);
    return finding(RESULT_FAIL, "the engine has none set, and cgroup v2 has no %s", file);
}

struct finding check_memory_limit(const struct subject *subject)
{
    return check_limit(subject, "memory.max", (const char *[]){"Memory", NULL});
}

struct finding check_swap_limit(const struct subject *subject)
{
    return check_limit(subject, "memory.swap.max", (const char *[]){"MemorySwap", NULL});
}

struct finding check_cpu_limit(const struct subject *subject)
{
    return check_limit(subject, "cpu.max", (const char *[]){"NanoCpus", "CpuQuota", NULL});
}

struct finding check_pid_limit(const struct subject *subject)
{
    return check_limit(subject, "pids.max", (const char *[]){"PidsLimit", NULL});
}
