#include "daemon/control/server.h"

#include <grp.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/message.h"
#include "base/paths.h"
#include "daemon/control/requests.h"
#include "daemon/registry.h"
#include "protocol/control.h"

/* Readers must not be able to keep root from an edit. */
#define READERS_MAX 16
#define READER_REQUEST_MAX 4096
#define ACCEPT_PAUSE_NS 100000000

static struct event *listener, *pause_timer;

static void resume(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    event_add(listener, NULL);
}

static void refuse(struct client *client, int code, const char *why)
{
    struct error error;

    client_fail(client, fail(&error, code, "%s", why), &error);
    client_reply(client);
}

/* Returns 0 once `size` bytes are in. */
static int receive(struct client *client, void *into, size_t size)
{
    while (client->done < size) {
        AUTO(message_fds_close) struct message_fds fds = {0};
        ssize_t got =
            message_receive(client->fd, (char *)into + client->done, size - client->done, &fds);

        if (got <= 0)
            return got ? (int)got : -ECONNRESET;
        if (fds.count > 0 && client->passed_fd < 0)
            client->passed_fd = take_fd(&fds.fd[0]);
        if (fds.count > 1 && client->request_file < 0)
            client->request_file = take_fd(&fds.fd[1]);
        client->done += (size_t)got;
    }
    client->done = 0;
    return 0;
}

/* The one check of the version: no request of another is carried out. */
static void take_request(struct client *client)
{
    AUTO_JSON json_object *message = json_parse(client->buffer, client->length);

    client->request = json_object_get(json_get(message, "request", json_type_object));
    if (!json_get_flag(message, "in_file") || client->caller.uid != 0)
        close_at(&client->request_file);
    else if (client->request_file < 0)
        client->request_file = take_fd(&client->passed_fd);
    if (json_is_text(json_object_object_get(message, "version"), POSTERN_VERSION))
        requests_handle(client);
    else
        refuse(client, -EPROTO,
               "the daemon is of version " POSTERN_VERSION ", and this program is not");
}

static void read_request(int fd UNUSED, short what, void *arg)
{
    struct client *client = arg;
    int err = client->buffer ? 0 : receive(client, &client->length, sizeof(client->length));

    if (!err && client->length > (client->caller.uid ? READER_REQUEST_MAX : CONTROL_MESSAGE_MAX)) {
        refuse(client, -EMSGSIZE, "the request is too large");
        return;
    }
    if (!err && !client->buffer)
        client->buffer = xcalloc(client->length, 1);
    if (!err)
        err = receive(client, client->buffer, client->length);
    if (err == -EAGAIN && what != EV_TIMEOUT) {
        client_wait(client, EV_READ, read_request);
    } else if (err) {
        client_free(client);
    } else {
        take_request(client);
    }
}

static bool is_reader(const struct client *client)
{
    AUTO_FREE gid_t *groups = xcalloc(NGROUPS_MAX, sizeof(*groups));
    socklen_t size = NGROUPS_MAX * sizeof(*groups);
    bool is_member = client->caller.gid == postern.readers;

    if (getsockopt(client->fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return false;
    for (size_t i = 0; i < size / sizeof(*groups); i++)
        is_member |= groups[i] == postern.readers;
    return postern.readers && is_member;
}

/* Root inside a sandbox must not edit its own policy. A caller that cannot be placed is refused. */
static const char *check_caller(const struct client *client)
{
    pid_t pid = client->caller.pid;
    struct sandbox *holder = NULL;

    if (client->caller.uid != 0 && !is_reader(client))
        return "only root may talk to the daemon";
    if (client->caller.uid != 0 && client_reader_count() > READERS_MAX)
        return "too many readers are asking at once";
    AUTO_FD int cgroup = pid > 0 ? cgroup_open_of_pid(pid) : -ESRCH;

    if (cgroup < 0 || sandbox_holding(cgroup, &holder))
        return "the daemon cannot see the caller's cgroup, so it may be inside a sandbox";
    return holder ? "the caller is inside a sandbox" : NULL;
}

static void on_connection(int fd, short what UNUSED, void *arg UNUSED)
{
    int accepted = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (accepted < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED) { /* out of descriptors: do not spin */
            event_del(listener);
            daemon_after(&pause_timer, ACCEPT_PAUSE_NS, resume, NULL);
        }
        return;
    }
    struct client *client = client_new(accepted, listener);
    const char *objection = check_caller(client);

    if (objection)
        refuse(client, -EPERM, objection);
    else
        read_request(-1, 0, client);
}

int server_find_readers(struct error *error)
{
    const char *name = postern.config.reader_group;
    const struct group *group = name ? getgrnam(name) : NULL;
    uint64_t id = 0;

    if (name && !group && parse_number(name, UINT32_MAX - 1, &id))
        return fail(error, -EINVAL, "reader-group: no group '%s'", name);
    postern.readers = group ? group->gr_gid : (gid_t)id;
    if (name && postern.readers == 0)
        return fail(error, -EINVAL, "reader-group: give another group than root's");
    return 0;
}

int server_start(struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = PATH_CONTROL};
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    unlink(PATH_CONTROL);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        file_share(PATH_CONTROL, postern.readers, postern.readers ? 0660 : 0600) ||
        file_share(PATH_RUN, postern.readers, postern.readers ? 0710 : 0700) ||
        listen(fd, SOMAXCONN) < 0)
        return fail_errno(error, -errno, "cannot listen on " PATH_CONTROL);
    listener = daemon_watch(take_fd(&fd), on_connection, NULL);
    return 0;
}
