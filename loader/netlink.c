#include "loader/netlink.h"

#include "base/util.h"

/* A dump that fails says so in its last message, which libmnl would take for success. */
static int on_end(const struct nlmsghdr *header, void *arg)
{
    int code = 0;

    (void)arg;
    if (mnl_nlmsg_get_payload_len(header) >= sizeof(code))
        memcpy(&code, mnl_nlmsg_get_payload(header), sizeof(code));
    errno = -code;
    return code < 0 ? MNL_CB_ERROR : MNL_CB_STOP;
}

int netlink_ask(int fd, const struct nlmsghdr *request, mnl_cb_t on_message, void *arg)
{
    mnl_cb_t controls[] = {[NLMSG_ERROR] = on_end, [NLMSG_DONE] = on_end};
    _Alignas(struct nlmsghdr) char reply[32768];
    int step = MNL_CB_OK;

    if (send(fd, request, request->nlmsg_len, 0) < 0)
        return -errno;
    while (step == MNL_CB_OK) {
        ssize_t len = TEMP_FAILURE_RETRY(recv(fd, reply, sizeof(reply), 0));

        if (len < 0)
            return -errno;
        step = mnl_cb_run2(reply, (size_t)len, 0, 0, on_message, arg, controls, COUNT(controls));
    }
    return step == MNL_CB_ERROR ? -errno : 0;
}
