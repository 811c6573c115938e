/* postern.conf: `key = value` lines. */
#pragma once

#include "base/array.h"

#define CONFIG_BYTES_MAX (1U << 20)

/* The part that the resolver is sent. */
struct dns_limits {
    uint32_t grant_min_seconds;
    uint32_t max_grants;
    uint32_t max_sandboxes;
    uint32_t queries_per_second;
    uint32_t new_names_per_minute;
    uint32_t pending;
    uint32_t tcp_connections;
    uint32_t cache_bytes;
};

struct config {
    struct dns_limits dns;
    uint32_t max_policy_entries;
    uint32_t max_policy_bytes;
    uint32_t events_per_second;
    uint32_t log_max_bytes;
    uint32_t metrics_interval_seconds;
    /* NULL when not set. */
    char *upstream;            /* addresses, each with an optional port */
    char *defaults;            /* policy entries */
    char *ceiling;             /* a policy file */
    char *namespace_ceilings;  /* a directory of more, for pods */
    char *cluster_dns;         /* addresses */
    char *cluster_domain;      /* of Services */
    char *build_policy;        /* policy entries, or the path of a file */
    char *weak;                /* "mark" or "refuse" */
    char *image_policy;        /* "refuse" or "trust" */
    char *broker_ca_file;      /* roots for the broker, beside the host's */
    char *info;                /* "on" or "off" */
    char *log_to;              /* "journal", "syslog" or "none" */
    char *reader_group;        /* a name or a gid */
    char *metrics_file;        /* for node_exporter's textfile collector */
    char *resolver_user;       /* a name or a uid */
    char *runtime;             /* the runc or crun that postern-runc wraps */
    char *permit_capabilities; /* beyond Docker's defaults */
};

void config_init(struct config *config);
void config_free(struct config *config);
/* Applies one "key = value". */
int config_set(struct config *config, const char *assignment, struct error *error);
int config_parse(struct config *config, const char *origin, const char *text, size_t len,
                 struct error *error);
/* With no `path`, reads PATH_CONFIG if that exists. */
int config_read(struct config *config, const char *path, struct error *error);

/* `build-policy` if it names a file, else NULL. */
const char *config_build_file(const struct config *config);
/* Whether a key that takes one of some words, and may be unset, has this one. */
bool config_says(const char *value, const char *word);
/* The keys that differ, of those that the daemon reads only when it starts. */
struct texts config_needs_restart(const struct config *running, const struct config *now);
