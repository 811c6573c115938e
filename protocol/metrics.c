#include "protocol/metrics.h"

#include <inttypes.h>

#include "base/paths.h"
#include "bpf/verdict.h"

static void describe(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP postern_%s %s\n# TYPE postern_%s %s\n", name, help, name, type);
}

/* One value, or several that a label tells apart. The list ends at the first without a label. */
struct sample {
    const char *label;
    uint64_t value;
};

static void put_family(FILE *out, const char *name, const char *key, const char *help,
                       const struct sample *samples)
{
    describe(out, name, text_ends_with(name, "_total") ? "counter" : "gauge", help);
    if (!key)
        fprintf(out, "postern_%s %" PRIu64 "\n", name, samples->value);
    for (; samples->label; samples++)
        fprintf(out, "postern_%s{%s=\"%s\"} %" PRIu64 "\n", name, key, samples->label,
                samples->value);
}

#define SAMPLES(...) ((const struct sample[]){__VA_ARGS__, {NULL, 0}})

static void put_one(FILE *out, const char *name, const char *help, uint64_t value)
{
    put_family(out, name, NULL, help, &(struct sample){NULL, value});
}

static void put_verdict(FILE *out, const char *verdict, enum reason reason, uint64_t count)
{
    fprintf(out, "postern_verdicts_total{verdict=\"%s\",reason=\"%s\"} %" PRIu64 "\n", verdict,
            reason_name(reason), count);
}

static void put_verdicts(FILE *out, const struct verdict_counts *counts)
{
    describe(out, "verdicts_total", "counter", "Verdicts of the kernel programs.");
    for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
        put_verdict(out, reason_passes(reason) ? "allow" : "deny", reason,
                    counts->verdicts[reason]);
        if (!reason_passes(reason))
            put_verdict(out, "audit", reason, counts->audited[reason]);
    }
}

static void put_sandboxes(FILE *out, const struct metrics *metrics)
{
    put_family(out, "sandboxes", "mode", "Live sandboxes.",
               SAMPLES({"enforce", metrics->enforced}, {"audit", metrics->audited},
                       {"unrestricted", metrics->unrestricted},
                       {"quarantined", metrics->quarantined}, {"damaged", metrics->damaged}));
    put_one(out, "sandboxes_limit", "The most sandboxes that can be attached.",
            metrics->sandboxes_limit);
}

static void put_latency(FILE *out, const struct dns_counters *dns)
{
    static const char name[] = "dns_upstream_duration_seconds";
    static const uint32_t bounds_us[DNS_LATENCY_BUCKETS - 1] = {DNS_LATENCY_BOUNDS_US};
    uint64_t count = 0;

    describe(out, name, "histogram", "How long upstream servers took to answer.");
    for (size_t i = 0; i < COUNT(bounds_us); i++) {
        count += dns->latency_buckets[i];
        fprintf(out, "postern_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bounds_us[i] / 1e6, count);
    }
    count += dns->latency_buckets[COUNT(bounds_us)];
    fprintf(out, "postern_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    fprintf(out, "postern_%s_sum %.6f\n", name, (double)dns->latency_sum_us / 1e6);
    fprintf(out, "postern_%s_count %" PRIu64 "\n", name, count);
}

static void put_dns(FILE *out, const struct dns_counters *dns)
{
    const uint64_t *queries = dns->total.queries;

    put_family(out, "dns_queries_total", "result", "Queries from sandboxes, by how they ended.",
               SAMPLES({"cached", queries[DNS_CACHED]}, {"forwarded", queries[DNS_FORWARDED]},
                       {"refused", queries[DNS_REFUSED]}, {"limited", queries[DNS_LIMITED]},
                       {"failed", queries[DNS_FAILED]}, {"malformed", queries[DNS_MALFORMED]}));
    put_family(out, "limit_hits_total", "limit", "Times that a sandbox met a limit.",
               SAMPLES({"dns-queries-per-second", dns->total.over_rate},
                       {"dns-new-names-per-minute", dns->total.over_new_names},
                       {"dns-pending", dns->total.over_pending},
                       {"dns-tcp-connections", dns->total.tcp_closed},
                       {"max-grants", dns->total.grants_evicted},
                       {"map-capacity", dns->total.grants_full}));
    put_one(out, "dns_cache_entries", "Answers in the cache.", dns->cache_entries);
    put_one(out, "dns_cache_bytes", "Memory that the cache takes.", dns->cache_bytes);
    put_latency(out, dns);
    put_family(out, "map_entries", "map", "Entries that the resolver holds in the kernel's maps.",
               SAMPLES({"grants", dns->total.grants}, {"names", dns->names}));
    put_family(
        out, "map_capacity", "map", "The most entries that it can hold there.",
        SAMPLES({"grants", GRANTS_MAX - HOSTS_RESERVE}, {"names", NAMES_MAX - HOSTS_RESERVE}));
}

char *metrics_format(const struct metrics *metrics)
{
    const struct verdict_counts *counts = &metrics->kernel;
    char *text = NULL;
    size_t len;
    FILE *out = must(open_memstream(&text, &len));

    put_family(out, "build_info", "version", "The running daemon.", SAMPLES({POSTERN_VERSION, 1}));
    put_sandboxes(out, metrics);
    put_verdicts(out, counts);
    put_one(out, "aborted_connections_total", "Live connections that were ended.",
            metrics->aborted);
    put_one(out, "connections_total", "Connections that sandboxes were allowed.",
            counts->traffic.connections);
    put_family(out, "traffic_bytes_total", "direction", "Payload to and from sandboxes.",
               SAMPLES({"sent", counts->traffic.sent}, {"received", counts->traffic.received}));
    put_dns(out, &metrics->dns);
    put_family(out, "events_dropped_total", "by", "Events that did not reach the log.",
               SAMPLES({"kernel", counts->events_dropped},
                       {"resolver", metrics->dns.total.events_dropped},
                       {"daemon", metrics->events_dropped}));
    put_one(out, "log_to_dropped_total", "Records that the journal or syslog did not take in time.",
            metrics->forwards_dropped);
    put_one(out, "resolver_restarts_total", "Times that the resolver was started again.",
            metrics->resolver_restarts);
    put_one(out, "recorder_restarts_total", "Times that the recorder failed, and was replaced.",
            metrics->recorder_restarts);
    return must(fclose(out) == 0 ? text : NULL);
}
