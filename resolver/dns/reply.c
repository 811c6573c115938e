#include "resolver/dns/reply.h"

#include <ldns/edns.h>

#define OPT_SIZE 11
#define EXCUSE_HEAD_SIZE 6

static const struct {
    uint16_t code;
    const char *text;
} excuses[] = {
    [EXCUSE_NOT_LISTED] = {LDNS_EDE_BLOCKED, "postern: this name is not on the allowlist"},
    [EXCUSE_DENIED] = {LDNS_EDE_BLOCKED, "postern: the policy denies this name or its CNAME"},
    [EXCUSE_QUARANTINED] = {LDNS_EDE_BLOCKED, "postern: the sandbox is in quarantine"},
    [EXCUSE_FILTERED] = {LDNS_EDE_FILTERED, "postern: an address was removed; see postern log"},
    [EXCUSE_RATE] = {LDNS_EDE_OTHER, "postern: over dns-queries-per-second"},
    [EXCUSE_UPLOAD] = {LDNS_EDE_BLOCKED, "postern: the upload limit is used up"},
    [EXCUSE_NEW_NAMES] = {LDNS_EDE_OTHER, "postern: over dns-new-names-per-minute"},
    [EXCUSE_PENDING] = {LDNS_EDE_OTHER, "postern: over dns-pending"},
    [EXCUSE_GRANTS_FULL] = {LDNS_EDE_OTHER, "postern: no room to grant this answer"},
    [EXCUSE_UPSTREAM] = {LDNS_EDE_NETWORK_ERROR, "postern: no usable reply from upstream"},
};

static size_t opt_size(enum excuse excuse)
{
    return OPT_SIZE + (excuse ? EXCUSE_HEAD_SIZE + strlen(excuses[excuse].text) : 0);
}

static void write_opt(struct writer *writer, const struct reply *reply)
{
    opt_write_head(writer, reply->rcode >> 4);
    wire_write_u16(writer, (uint16_t)(opt_size(reply->excuse) - OPT_SIZE));
    if (!reply->excuse)
        return;
    const char *text = excuses[reply->excuse].text;

    wire_write_u16(writer, LDNS_EDNS_EDE);
    wire_write_u16(writer, (uint16_t)(2 + strlen(text)));
    wire_write_u16(writer, excuses[reply->excuse].code);
    wire_write(writer, text, strlen(text));
}

static bool write_record(struct writer *writer, const uint8_t *record, size_t len, size_t ttl_at,
                         uint32_t ttl)
{
    if (len > writer->end - writer->at)
        return false;
    wire_write(writer, record, len);
    ldns_write_uint32(writer->message + writer->at - len + ttl_at, ttl);
    return true;
}

/* Pointers lead only to the question and the chain, so leaving out an address moves no target. */
static void write_records(struct writer *writer, const struct reply *reply,
                          struct dns_header *header)
{
    const struct answer *answer = reply->answer;
    const uint8_t *record = answer->wire;
    size_t address_count = reply->withheld ? answer_address_count(answer) : 0;

    for (size_t i = 0, len; i < answer->chain_count + answer->data_count; i++, record += len) {
        len = RECORD_DATA_AT + ldns_read_uint16(record + RECORD_LENGTH_AT);
        if (address_count && i >= answer->chain_count && reply->withheld[i - answer->chain_count])
            continue;
        if (!write_record(writer, record, len, RECORD_TTL_AT, reply->ttl)) {
            header->flags |= DNS_FLAG_TRUNCATED;
            return;
        }
        header->answers++;
    }
    if (answer->soa_at < answer->wire_len)
        header->authorities = write_record(writer, record, answer->wire_len - answer->soa_at,
                                           answer->soa_ttl_at - answer->soa_at, reply->ttl);
}

size_t reply_write(const struct query *query, const struct reply *reply, uint8_t *message,
                   size_t size)
{
    size_t reserved = query->has_edns ? opt_size(reply->excuse) : 0;
    struct writer writer = {message, DNS_HEADER_SIZE, size - reserved, false};
    struct dns_header header = {
        .id = query->id,
        .flags = DNS_FLAG_RESPONSE | DNS_FLAG_CAN_RECURSE | (reply->rcode & DNS_FLAG_RCODE) |
                 (query->flags & (DNS_FLAG_OPCODE | DNS_FLAG_RECURSE)),
        .questions = query->asked.len > 0,
        .additionals = query->has_edns,
    };

    if (header.questions) {
        wire_write(&writer, query->asked.bytes, query->asked.len);
        wire_write_u16(&writer, query->question.type);
        wire_write_u16(&writer, query->class);
    }
    if (reply->answer)
        write_records(&writer, reply, &header);
    writer.end = size;
    if (query->has_edns)
        write_opt(&writer, reply);
    wire_write_header(&(struct writer){.message = message, .end = size}, &header);
    return writer.at;
}
