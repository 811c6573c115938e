#include "protocol/inspector_link.h"

#include "base/file.h"
#include "base/message.h"
#include "protocol/control.h"

int inspector_send(int link, json_object *message, int fd)
{
    const char *text = json_line(message);
    AUTO_FD int file = file_in_memory(text, strlen(text));
    ssize_t sent = file < 0 ? file : message_send(link, "", 1, (int[]){file, fd}, fd < 0 ? 1 : 2);

    return sent < 0 ? (int)sent : 0;
}

int inspector_receive(int link, json_object **message, int *fd)
{
    AUTO(message_fds_close) struct message_fds fds = {0};
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    ssize_t got = message_receive(link, &(char){0}, 1, &fds);

    if (got <= 0 && got != -EMSGSIZE)
        return -ECONNRESET;
    /* Any other file than a sealed one could keep a read waiting. */
    if (fds.count == 0 || !file_is_sealed(fds.fd[0], CONTROL_MESSAGE_MAX) ||
        file_read_fd(fds.fd[0], CONTROL_MESSAGE_MAX, &text, &len) ||
        !json_object_is_type(*message = json_parse(text, len), json_type_object))
        return -EBADMSG;
    if (fds.count > 1)
        *fd = take_fd(&fds.fd[1]);
    return 0;
}
