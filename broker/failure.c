#include "broker/failure.h"

bool failure_is_kernels(const struct conn *server)
{
    return server->error == EPERM || server->error == ECONNABORTED;
}

bool failure_may_be_idleness(const struct exchange *exchange, const struct conn *server)
{
    return server->has_served && !exchange->has_heard &&
           (server->error == ECONNRESET || server->error == EPIPE);
}

static long verdict_on_certificate(const struct conn *server)
{
    return server->tls ? SSL_get_verify_result(server->tls) : X509_V_OK;
}

static enum cause cause_of(const struct conn *server)
{
    switch (server->error) {
    case ECONNREFUSED:
        return CAUSE_REFUSED;
    case ETIMEDOUT:
        return CAUSE_TIMED_OUT;
    case EREMOTEIO:
        return CAUSE_PROXY;
    case EBADMSG:
        return CAUSE_BAD_REPLY;
    case EPROTO:
    case ENOPROTOOPT:
        return verdict_on_certificate(server) == X509_V_OK ? CAUSE_TLS : CAUSE_CERTIFICATE;
    default:
        return server->state == CONN_UNREACHED || server->error == EHOSTUNREACH ? CAUSE_UNREACHABLE
                                                                                : CAUSE_CLOSED;
    }
}

static void answer(struct exchange *exchange, const struct conn *server, enum cause cause)
{
    const char *detail = cause == CAUSE_CERTIFICATE
                             ? X509_verify_cert_error_string(verdict_on_certificate(server))
                         : cause == CAUSE_UNREACHABLE ? strerror(server->error)
                                                      : NULL;
    AUTO_FREE char *text = xasprintf("postern: server-failed: %s%s%s\n", cause_advice(cause),
                                     detail ? ": " : "", detail ?: "");

    exchange_answer(exchange, 502, text);
}

void failure_tell(struct exchange *exchange, const struct conn *server, bool was_ready)
{
    const struct client *client = exchange->client.conn->client;
    bool can_answer = !client->is_relayed && !exchange->client.has_sent_head;
    enum cause cause = cause_of(server);

    cause = exchange->has_heard && cause == CAUSE_CLOSED ? CAUSE_CUT : cause;
    /* A head that waits for its body is dropped. Given nothing, a client would ask again. */
    exchange->server.has_head &= !can_answer;
    if (server->error == ENOKEY) {
        client_report(client, REASON_WRONG_ADDRESS, CAUSE_NONE);
        if (can_answer)
            exchange_answer(
                exchange, 403,
                "postern: wrong-address: that name was not looked up as this address\n");
        return;
    }
    if (failure_is_kernels(server)) {
        if (can_answer)
            exchange_answer(exchange, 403,
                            "postern: refused: an upload limit is used up, or the host is no "
                            "longer allowed; the log says which\n");
        return;
    }
    /* A tunnel's reset is its own protocol's business. */
    if (!was_ready || (!client->is_relayed && !exchange->server.head.upgrades))
        client_report(client, REASON_SERVER_FAILED, cause);
    /* A client has its own way with these, and may try again. It sees what it would have seen. */
    exchange->was_idle = can_answer && was_ready && failure_may_be_idleness(exchange, server);
    bool is_for_client =
        was_ready && (exchange->was_idle || (client->speaks_http2 && exchange->reset_code) ||
                      (exchange->is_unseen && !exchange->has_whole_body));

    if (can_answer && !is_for_client)
        answer(exchange, server, cause);
}
