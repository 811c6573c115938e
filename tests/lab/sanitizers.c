/*
 * Linked into each program of the sanitized build, so that no report goes unseen, whatever its
 * process may open and wherever its output leads. tests/lab/sanitizers.py is the other end.
 */
#include <errno.h>
#include <seccomp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>

#define REPORTS_KEY 0x6c6162

/* Shared memory needs no descriptor, no path and, once it is attached, no system call. */
static struct {
    atomic_uint used;
    char text[(1 << 20) - sizeof(atomic_uint)];
} *reports;

static int exit_status;

static void note_exit(int status, void *arg)
{
    (void)arg;
    exit_status = status;
}

__attribute__((constructor)) static void start(void)
{
    int before = errno;
    void *memory = shmat(shmget(REPORTS_KEY, sizeof(*reports), 0), NULL, 0);

    reports = (long)memory == -1 ? NULL : memory;
    on_exit(note_exit, NULL);
    errno = before;
}

// NOLINTBEGIN: the sanitizers and the linker choose these names.
void __sanitizer_on_print(const char *text);
const char *__asan_default_options(void);
const char *__ubsan_default_options(void);
int __lsan_is_turned_off(void);
int __real_seccomp_load(scmp_filter_ctx filter);
int __wrap_seccomp_load(scmp_filter_ctx filter);
int __real_setrlimit(int resource, const struct rlimit *limit);
int __wrap_setrlimit(int resource, const struct rlimit *limit);

void __sanitizer_on_print(const char *text)
{
    size_t len = strlen(text);
    size_t at = reports ? atomic_fetch_add(&reports->used, len) : 0;

    if (reports && at + len <= sizeof(reports->text))
        memcpy(reports->text + at, text, len);
}

/* Children get no environment. Nor can they run a symbolizer, so the lab does that. */
const char *__asan_default_options(void)
{
    return "symbolize=0:handle_abort=1:handle_sigill=1:quarantine_size_mb=16";
}

const char *__ubsan_default_options(void)
{
    return "symbolize=0:print_stacktrace=1";
}

/* Leaks matter in what runs for long. Looking for them takes ptrace(), which filters forbid. */
int __lsan_is_turned_off(void)
{
    return exit_status != 0 || prctl(PR_GET_SECCOMP) != 0 ||
           !strstr((const char *)getauxval(AT_EXECFN), "postern-daemon");
}

/* The sanitizers' own code gives up if one of these fails. */
int __wrap_seccomp_load(scmp_filter_ctx filter)
{
    static const int calls[] = {SCMP_SYS(sigaltstack), SCMP_SYS(getpid), SCMP_SYS(gettid),
                                SCMP_SYS(sched_yield), SCMP_SYS(rt_sigprocmask)};

    for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
        seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
    return __real_seccomp_load(filter);
}

/* ASan has reserved terabytes before main() begins. */
int __wrap_setrlimit(int resource, const struct rlimit *limit)
{
    return resource == RLIMIT_AS || resource == RLIMIT_DATA ? 0 : __real_setrlimit(resource, limit);
}
// NOLINTEND
