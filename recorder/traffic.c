#include "recorder/traffic.h"

#include "base/chain.h"
#include "protocol/logfile.h"
#include "recorder/policies.h"

static void set_time(json_object *to, const char *key, uint64_t monotonic_ns)
{
    char text[LOGFILE_TIME_SIZE];
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t now_ns = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;

    json_set_text(to, key,
                  logfile_time(monotonic_ns ? (now_ns - monotonic_ns) / NS_PER_S : 0, text));
}

static void add_row(json_object *list, const struct row *row)
{
    char address[ADDR_TEXT_SIZE], name[NAME_LEN_MAX + 1];

    if (!row->amounts.connections && !row->amounts.sent && !row->amounts.received)
        return;
    json_object *to = json_push(list, json_new());
    AUTO_FREE char *escaped = text_escape(name, strlen(name_unpack(&row->name, name)));

    json_set_text(to, "name", !row->protocol ? LOGFILE_REST : name[0] ? escaped : NULL);
    json_set_text(to, "address", row->protocol ? addr_format(&row->addr, address) : NULL);
    json_set_int(to, "port", row->port);
    json_set_text(to, "protocol", protocol_name(row->protocol) ?: "any");
    if (row->is_inbound)
        json_set_flag(to, "inbound", true);
    json_set_int(to, "connections", (int64_t)row->amounts.connections);
    json_set_int(to, "sent_bytes", (int64_t)row->amounts.sent);
    json_set_int(to, "received_bytes", (int64_t)row->amounts.received);
    set_time(to, "first", row->first_ns);
    set_time(to, "last", row->last_ns);
}

static json_object *read_rows(int file)
{
    json_object *list = json_new_array();
    struct row row;

    for (uint64_t latest_ns = 0; read(file, &row, sizeof(row)) == sizeof(row);) {
        if (!row.protocol) /* the rest began once the last row was made */
            row.first_ns = latest_ns;
        latest_ns = row.first_ns;
        add_row(list, &row);
    }
    return list;
}

bool traffic_store(const struct event_source *source, int file)
{
    AUTO_JSON json_object *rows = read_rows(file);

    return eventlog_traffic(source, rows, false);
}

bool traffic_close(struct event_source *source, int file, uint64_t policy_serial, int policy)
{
    AUTO_JSON json_object *rows = read_rows(file);

    if (json_count(rows) == 0)
        return true;
    source->policy = policies_get(policy_serial, policy);
    if (eventlog_traffic(source, rows, true))
        return true;
    say("%s: its traffic is lost: cannot write " PATH_TRAFFIC, source->name);
    return false;
}
