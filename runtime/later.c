#include "runtime/later.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "engines/labels.h"
#include "protocol/control.h"
#include "runtime/origin.h"
#include "runtime/request.h"
#include "runtime/start.h"

#define LABELS_WAIT_S 60

static void report(const struct spec *spec)
{
    AUTO_FREE char *program = NULL;
    AUTO_FREE char *id = xasprintf("%" PRIu64, spec->cgroup_id);

    if (file_find_program("postern", &program) == 0)
        execl(program, "postern", "report-step", spec->name, id, NULL);
}

static bool outlive(int runtime, bool keeps_output)
{
    int output = keeps_output ? STDERR_FILENO : open("/dev/null", O_WRONLY);

    /* The engine may wait for the end of any other pipe that it gave. */
    if (dup2(runtime, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
        dup2(output, STDERR_FILENO) < 0 || chdir("/") < 0)
        return false;
    closefrom(STDERR_FILENO + 1);
    poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
    return true;
}

static void follow_up(const char *bundle, bool is_build, int runtime)
{
    AUTO_SPEC struct spec spec = {0};
    struct error ignored;

    if (!outlive(runtime, is_build) || request_load(bundle, &spec, &ignored) || !spec.cgroup_id)
        return;
    if (is_build) {
        say_lines("warning: ", spec.warnings);
        report(&spec);
        return;
    }
    alarm(LABELS_WAIT_S);
    (void)labels_complete(spec.container_id, spec.home, spec.cgroup_id, &ignored);
}

void later_arrange(json_object *config, const char *bundle, const struct spec *spec)
{
    bool has_work = spec->kind->is_build
                        ? !origin_drops_late_output(config, spec->container_id, bundle)
                        : spec->lacks_labels;
    AUTO_FD int self = has_work ? (int)syscall(SYS_pidfd_open, getpid(), 0) : -1;

    if (self >= 0 && fork() == 0) {
        follow_up(bundle, spec->kind->is_build, self);
        _exit(STATUS_OK);
    }
}

void later_report_at_delete(const char *id)
{
    AUTO_FREE char *bundle = start_bundle_of(id);
    AUTO_JSON json_object *config = NULL;
    AUTO_SPEC struct spec spec = {0};
    struct error ignored;

    if (!bundle || request_load(bundle, &spec, &ignored) || !spec.kind || !spec.kind->is_build ||
        !spec.cgroup_id || request_load_config(bundle, &config, &ignored) ||
        !origin_drops_late_output(config, id, bundle))
        return;
    AUTO_FD int cgroup = cgroup_open_by_id(spec.cgroup_id);

    /* The report waits for the step's end, which this `delete` may be meant to bring about. */
    if (cgroup >= 0 && cgroup_is_populated(cgroup))
        return;
    pid_t child = fork();

    if (child == 0) {
        report(&spec);
        _exit(STATUS_FAILED);
    }
    if (child > 0)
        waitpid(child, NULL, 0);
}

/* Writes to `failure` only if the daemon does not start. One under systemd is not adopted. */
static void foster_daemon(const char *id, int runtime, int failure)
{
    struct error error;

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (control_start_daemon(&error)) {
        file_write_fd(failure, error.text, strlen(error.text));
        return;
    }
    signal(SIGCHLD, SIG_IGN);
    if (waitpid(-1, NULL, WNOHANG) == 0 && outlive(runtime, false))
        start_await_delete(id);
}

int later_start_daemon(const char *id, struct error *error)
{
    if (control_daemon_runs())
        return control_start_daemon(error);
    AUTO_FD int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    AUTO_FREE char *failure = NULL;
    int ends[2];

    if (self < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, -errno, "cannot start the daemon");
    AUTO_FD int from_child = ends[0];
    pid_t child = fork();
    int err = child < 0 ? -errno : 0;

    if (child == 0) {
        foster_daemon(id, self, ends[1]);
        _exit(STATUS_OK);
    }
    close(ends[1]);
    if (err || (err = file_read_fd(from_child, sizeof(error->text), &failure, NULL)))
        return fail_errno(error, err, "cannot start the daemon");
    return failure[0] ? fail(error, -ECHILD, "%s", failure) : 0;
}
