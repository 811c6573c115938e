#include "daemon/control/client.h"

#include <fcntl.h>
#include <stdarg.h>

#include "base/file.h"
#include "base/message.h"
#include "base/paths.h"

#define CLIENTS_MAX 64
#define CLIENT_TIMEOUT_S 10

static size_t client_count, reader_count;

struct client *client_new(int fd, struct event *listener)
{
    struct client *client = xcalloc(1, sizeof(*client));

    *client = (struct client){.reply = json_new(), .fd = fd, .listener = listener};
    client->passed_fd = client->request_file = client->reply_file = -1;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client->caller,
                   &(socklen_t){sizeof(client->caller)}) < 0)
        client->caller = (struct ucred){.uid = (uid_t)-1};
    reader_count += client->caller.uid != 0;
    if (++client_count == CLIENTS_MAX)
        event_del(listener);
    return client;
}

void client_free(struct client *client)
{
    daemon_drop_event(&client->event);
    close_at(&client->fd);
    close_at(&client->passed_fd);
    close_at(&client->request_file);
    close_at(&client->reply_file);
    json_object_put(client->request);
    json_object_put(client->reply);
    spec_free(&client->asked);
    free(client->buffer);
    reader_count -= client->caller.uid != 0;
    if (client_count-- == CLIENTS_MAX)
        event_add(client->listener, NULL);
    free(client);
}

size_t client_reader_count(void)
{
    return reader_count;
}

void client_wait(struct client *client, short what, event_callback_fn on_ready)
{
    daemon_drop_event(&client->event);
    client->event = must(event_new(postern.loop, client->fd, what, on_ready, client));
    event_add(client->event, &(struct timeval){.tv_sec = CLIENT_TIMEOUT_S});
}

int client_open_request(const struct client *client)
{
    const char *text = json_line(client->request);
    int fd = client->request_file < 0 ? file_in_memory(text, strlen(text))
                                      : fcntl(client->request_file, F_DUPFD_CLOEXEC, 0);

    return fd == -1 ? -errno : fd;
}

void client_warn(struct client *client, const char *format, ...)
{
    json_object *warnings = json_get(client->reply, "warnings", json_type_array)
                                ?: json_set(client->reply, "warnings", json_new_array());
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    json_push_text(warnings, text);
}

void client_fail(struct client *client, int code, const struct error *error)
{
    json_set_text(client->reply, "error", error->text);
    json_set_int(client->reply, "code", -code);
    json_set_text(client->reply, "version", POSTERN_VERSION);
}

static void write_reply(int fd UNUSED, short what, void *arg)
{
    struct client *client = arg;
    ssize_t sent =
        message_send(client->fd, client->buffer + client->done, client->size - client->done,
                     &client->reply_file, client->done == 0 && client->reply_file >= 0);

    client->done += sent > 0 ? (size_t)sent : 0;
    if (client->done < client->size && (sent > 0 || sent == -EAGAIN) && what != EV_TIMEOUT)
        client_wait(client, EV_WRITE, write_reply);
    else
        client_free(client);
}

void client_reply(void *arg)
{
    struct client *client = arg;
    const char *text = json_line(client->reply);
    uint32_t length = (uint32_t)strlen(text);

    client->size = sizeof(length) + length;
    client->done = 0;
    client->buffer = xreallocarray(client->buffer, client->size, 1);
    memcpy(mempcpy(client->buffer, &length, sizeof(length)), text, length);
    write_reply(-1, 0, client);
}
