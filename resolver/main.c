/* postern-resolver: DNS in, grants out. The daemon starts it; see protocol/resolver_link.h. */
#include <signal.h>

#include "resolver/from_daemon.h"
#include "resolver/lockdown.h"
#include "resolver/serve/notice.h"

#define CALLBACKS_PER_POLL 64 /* how many sandboxes a message from the daemon may wait for */

static int status = STATUS_OK;

static void on_link(int fd, short what, void *context)
{
    AUTO(message_fds_close) struct message_fds fds = {0};
    struct link_message message;
    struct error error;
    ssize_t got = message_receive(fd, &message, sizeof(message), &fds);

    (void)what, (void)context;
    if (got == -EAGAIN || got == -EINTR)
        return;
    resolver_tick();
    if (got != 0 && got != -ECONNRESET) {
        int err = got == sizeof(message)
                      ? from_daemon_handle(&message, &fds, &error)
                      : fail_errno(&error, got < 0 ? (int)got : -EPROTO, "cannot read the link");

        if (!err)
            return;
        say("resolver: %s", error.text);
        status = STATUS_FAILED;
    }
    event_base_loopbreak(resolver.loop);
}

static struct event_base *make_loop(void)
{
    struct event_config *config = must(event_config_new());

    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    event_config_set_max_dispatch_interval(config, NULL, CALLBACKS_PER_POLL, PRIORITY_DNS);
    struct event_base *loop = must(event_base_new_with_config(config));

    event_config_free(config);
    event_base_priority_init(loop, PRIORITY_COUNT);
    return loop;
}

static bool has_link(void)
{
    int type = 0;
    socklen_t len = sizeof(type);

    return getsockopt(LINK_FD, SOL_SOCKET, SO_TYPE, &type, &len) == 0 && type == SOCK_SEQPACKET;
}

int main(void)
{
    struct error error;

    if (!has_link()) {
        say("postern-resolver is started by `postern daemon`, not by hand");
        return STATUS_USAGE;
    }
    signal(SIGPIPE, SIG_IGN);
    resolver.loop = make_loop();
    event_priority_set(resolver_watch(LINK_FD, on_link, NULL), PRIORITY_LINK);
    if (notice_start(&error) || lockdown_enter(&error)) {
        say("resolver: %s", error.text);
        return STATUS_FAILED;
    }
    return event_base_dispatch(resolver.loop) < 0 ? STATUS_FAILED : status;
}
