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
#include "engines/request.h"
#include "engines/stores.h"
#include "protocol/control.h"
#include "runtime/links.h"

/* `postern` says what a build step was refused, or asks the engine for a container's labels. */
static _Noreturn void become_postern(const struct spec *spec)
{
    AUTO_FREE char *program = NULL;
    AUTO_FREE char *id = xasprintf("%" PRIu64, spec->cgroup_id);

    if (file_find_program("postern", &program) == 0 && spec->kind->is_build)
        execl(program, "postern", "report-step", spec->name, id, NULL);
    else if (program)
        execl(program, "postern", "fetch-labels", "--", spec->container_id, id, spec->engine_dir,
              NULL);
    _exit(STATUS_FAILED);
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

void later_arrange(const struct bundle *bundle)
{
    bool is_build = bundle->spec.kind->is_build;
    bool has_work =
        is_build ? !stores_is_buildahs_step(bundle->path, bundle->id) : bundle->spec.lacks_labels;
    AUTO_FD int self = has_work ? (int)syscall(SYS_pidfd_open, getpid(), 0) : -1;
    struct spec attached = {0};

    if (self < 0 || fork() != 0)
        return;
    if (!outlive(self, is_build) || request_load(bundle->path, &attached, &(struct error){""}) ||
        !attached.cgroup_id)
        _exit(STATUS_OK);
    if (is_build)
        say_lines("warning: ", attached.warnings);
    become_postern(&attached);
}

void later_report_at_delete(const struct bundle *bundle)
{
    if (!bundle->spec.kind || !bundle->spec.cgroup_id ||
        !stores_is_buildahs_step(bundle->path, bundle->id))
        return;
    AUTO_FD int cgroup = cgroup_open_by_id(bundle->spec.cgroup_id);
    /* The report waits for the step's end, which this `delete` may be meant to bring about. */
    pid_t child = cgroup >= 0 && cgroup_is_populated(cgroup) ? -1 : fork();

    if (child == 0)
        become_postern(&bundle->spec);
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
        links_await_delete(id);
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
