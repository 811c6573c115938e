#include "protocol/control.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/message.h"
#include "base/paths.h"

#define REPLY_TIMEOUT_S 60
#define START_LOCK PATH_RUN "/start.lock"

json_object *control_request(const char *op)
{
    json_object *request = json_new();

    json_set_text(request, "op", op);
    json_set_text(request, "sudo_user", getenv("SUDO_USER"));
    return request;
}

json_object *control_request_for(const char *op, const struct spec *spec)
{
    return spec_write(spec, SPEC_REQUEST, control_request(op));
}

/*
 * A child that the daemon forked just before it died holds the socket for a moment, and will never
 * answer on it. A daemon that cannot be seen from this PID namespace counts as alive.
 */
static bool has_listener_ended(int fd)
{
    struct ucred peer = {0};

    (void)getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    if (peer.pid == 0)
        return false;
    AUTO_FD int process = (int)syscall(SYS_pidfd_open, peer.pid, 0);

    /* Older kernels give EINVAL for a pid that lives on only as that of a session. */
    return process < 0 ? errno == ESRCH || errno == EINVAL
                       : poll(&(struct pollfd){process, POLLIN, 0}, 1, 0) > 0;
}

static int control_connect(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = PATH_CONTROL};
    struct timeval timeout = {.tv_sec = REPLY_TIMEOUT_S};
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    return has_listener_ended(fd) ? -ECONNREFUSED : take_fd(&fd);
}

static int send_all(int socket, const char *text, const struct message_fds *fds)
{
    size_t text_len = strlen(text), len = sizeof(uint32_t) + text_len;
    AUTO_FREE char *frame = xcalloc(len + 1, 1);

    memcpy(frame, &(uint32_t){(uint32_t)text_len}, sizeof(uint32_t));
    memcpy(frame + sizeof(uint32_t), text, text_len + 1);
    for (size_t done = 0; done < len;) {
        ssize_t sent =
            message_send(socket, frame + done, len - done, fds->fd, done == 0 ? fds->count : 0);

        if (sent < 0)
            return (int)sent;
        done += (size_t)sent;
    }
    return 0;
}

static int send_request(int socket, json_object *request, int fd)
{
    AUTO_JSON json_object *message = json_new();
    json_object *sent = json_set(message, "request", json_new());
    const char *whole = json_line(request);
    size_t len = strlen(whole);
    bool is_long = len > CONTROL_INLINE_MAX;
    AUTO_FD int file =
        is_long && len <= CONTROL_MESSAGE_MAX ? file_in_memory(whole, len) : -EMSGSIZE;
    struct message_fds fds = {{fd}, fd >= 0};

    if (is_long && file < 0)
        return file;
    json_set_text(message, "version", POSTERN_VERSION);
    json_object_object_foreach (request, key, value)
        json_set(sent, key, json_object_get(value));
    if (is_long) {
        json_set_flag(message, "in_file", true);
        spec_remove(SPEC_TEXTS, sent);
        fds.fd[fds.count++] = file;
    }
    return send_all(socket, json_line(message), &fds);
}

static int receive_all(int socket, void *data, size_t len, int *file)
{
    for (size_t done = 0; done < len;) {
        AUTO(message_fds_close) struct message_fds fds = {0};
        ssize_t got = message_receive(socket, (char *)data + done, len - done, &fds);

        if (got <= 0)
            return got == 0 ? -ECONNRESET : got == -EAGAIN ? -ETIMEDOUT : (int)got;
        if (fds.count > 0 && *file < 0)
            *file = take_fd(&fds.fd[0]);
        done += (size_t)got;
    }
    return 0;
}

/* The file is a compiler's work, so it may set only what describes a policy. */
static int add_from_file(json_object *reply, int file)
{
    static const char *const keys[] = {"rules",         "edits",         "override",
                                       "limits",        "plain",         "plain_beside_secrets",
                                       "grants",        "texts",         "policy_warnings",
                                       "out_of_bounds", "bounds_changed"};
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    int err = file_read_fd(file, CONTROL_MESSAGE_MAX, &text, &len);
    AUTO_JSON json_object *more = err ? NULL : json_parse(text, len);

    json_copy_keys(reply, more, keys, COUNT(keys));
    return err ?: more ? 0 : -EBADMSG;
}

static int receive_reply(int socket, json_object **reply)
{
    AUTO_FD int file = -1;
    uint32_t len = 0;
    int err = receive_all(socket, &len, sizeof(len), &file);

    if (err || len > CONTROL_MESSAGE_MAX)
        return err ? err : -EMSGSIZE;
    AUTO_FREE char *text = xcalloc(len, 1);

    if ((err = receive_all(socket, text, len, &file)))
        return err;
    *reply = json_parse(text, len);
    return !*reply ? -EBADMSG : file < 0 ? 0 : add_from_file(*reply, file);
}

static int explain_no_daemon(int err, struct error *error)
{
    if (err == -EACCES || err == -EPERM)
        return fail(error, err,
                    "only root may talk to the daemon, and its reader-group to read; use sudo");
    if (err == -ENOENT || err == -ECONNREFUSED)
        return fail(error, err,
                    "the daemon is not running; start it with `systemctl start postern` "
                    "or `sudo postern daemon`");
    return fail_errno(error, err, "cannot connect to " PATH_CONTROL);
}

/* A daemon of another version finds no request that it knows, and so has done nothing. */
static int explain_failure(json_object *failure, struct error *error)
{
    int64_t code = json_get_int(failure, "code", 0);

    if (!json_is_text(json_object_object_get(failure, "version"), POSTERN_VERSION))
        return fail(error, -EPROTO,
                    "the daemon is of another version than this program; run `systemctl restart "
                    "postern`, or `postern daemon --replace`");
    return fail(error, code > 0 && code <= INT16_MAX ? (int)-code : -EIO, "%s",
                json_get_text(failure, "error"));
}

int control_call(json_object *request, int fd, json_object **reply, struct error *error)
{
    AUTO_FD int socket = control_connect();
    AUTO_JSON json_object *answer = NULL;

    if (socket < 0) {
        explain_no_daemon(socket, error);
        return -ECOMM;
    }
    int err = send_request(socket, request, fd);

    /* A daemon that turns a caller away says why and hangs up, without reading the request. */
    if (!err || err == -EPIPE || err == -ECONNRESET)
        err = receive_reply(socket, &answer);
    if (err) {
        fail_errno(error, err, "no answer from the daemon, so the outcome is unknown");
        return -ECOMM;
    }
    if (json_get_text(answer, "error"))
        err = explain_failure(answer, error);
    if (reply)
        *reply = TAKE(answer);
    return err;
}

int control_list(json_object **sandboxes, struct error *error)
{
    AUTO_JSON json_object *request = control_request("list");
    AUTO_JSON json_object *reply = NULL;

    json_set_flag(request, "brief", true);
    int err = control_call(request, -1, &reply, error);

    if (!err)
        *sandboxes = json_object_get(json_get(reply, "sandboxes", json_type_array));
    return err;
}

bool control_daemon_runs(void)
{
    AUTO_FD int fd = control_connect();

    return fd >= 0;
}

static bool has_systemd_unit(void)
{
    static const char *const dirs[] = {"/etc", "/usr/local/lib", "/usr/lib", "/lib"};

    if (access(PATH_SYSTEMD_RUNS, F_OK) < 0)
        return false;
    for (size_t i = 0; i < COUNT(dirs); i++) {
        AUTO_FREE char *unit = xasprintf("%s/systemd/system/postern.service", dirs[i]);

        if (access(unit, F_OK) == 0)
            return true;
    }
    return false;
}

/* Runs a command with nothing of the caller's: an engine waits for its runtime's pipes to close. */
static int run_detached(const char *program, char *const argv[], int log)
{
    char *const environment[] = {
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", NULL};
    int status = 0;
    pid_t child = fork();

    if (child == 0) {
        sigset_t none;

        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        if (dup2(log, STDERR_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0 ||
            dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0 || chdir("/") < 0)
            _exit(126);
        closefrom(STDERR_FILENO + 1);
        execve(program, argv, environment);
        _exit(127);
    }
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return -errno;
    return status == 0 ? 0 : -ECHILD;
}

static int spawn_daemon(int log)
{
    AUTO_FREE char *daemon = NULL;

    if (has_systemd_unit())
        return run_detached("/bin/systemctl", (char *[]){"systemctl", "start", "postern", NULL},
                            log);
    if (file_find_program("postern-daemon", &daemon)) {
        dprintf(log, "postern: postern-daemon is not installed\n");
        return -ENOENT;
    }
    return run_detached(daemon, (char *[]){"postern", "daemon", "--background", NULL}, log);
}

/* Quotes the end of what the daemon wrote since `start`. */
static int explain_failed_start(int log, off_t start, struct error *error)
{
    char said[768] = "";
    off_t tail = lseek(log, 0, SEEK_END) - (off_t)sizeof(said) + 1;
    ssize_t len = pread(log, said, sizeof(said) - 1, tail > start ? tail : start);

    while (len > 0 && said[len - 1] == '\n')
        said[--len] = '\0';
    return fail(error, -ECHILD, "cannot start the daemon: %s",
                text_starts_with(said, "postern: ") ? said + strlen("postern: ") : said);
}

int control_start_daemon(struct error *error)
{
    if (geteuid() != 0)
        return explain_no_daemon(-EACCES, error);
    if (control_daemon_runs())
        return 0;
    int err = file_make_dirs(PATH_RUN, 0700);

    if (err || (err = file_make_dirs(PATH_LOG, 0700)))
        return fail_errno(error, err, "cannot make " PATH_RUN " and " PATH_LOG);
    /* An engine starts many containers at once: one caller starts the daemon, the rest wait. */
    AUTO_FD int lock = open(START_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    AUTO_FD int log = open(PATH_DAEMON_LOG, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    if (lock < 0 || log < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0)
        return fail_errno(error, -errno, "cannot open " START_LOCK " and " PATH_DAEMON_LOG);
    off_t start = lseek(log, 0, SEEK_END);

    if (control_daemon_runs() || spawn_daemon(log) == 0 || control_daemon_runs())
        return 0;
    return explain_failed_start(log, start, error);
}
