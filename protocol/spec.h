/*
 * What a sandbox is. Requests, state files and re-attach records are each a part of this one type,
 * and the table in spec.c is the only place that knows their JSON.
 */
#pragma once

#include "base/json.h"
#include "protocol/hosts.h"
#include "protocol/labels.h"

#define SANDBOX_NAME_MAX 128

/* How a sandbox came to be, and what follows from that. */
struct kind {
    const char *name;
    bool renames_on_clash;  /* a clash of names must not keep a container from starting */
    bool borrows_netns;     /* its caller's, and with it the caller's services on loopback */
    bool needs_loopback;    /* no engine brings `lo` up, and without it no query arrives */
    bool ends_when_empty;   /* its cgroup is Postern's own, and goes with its last process */
    bool is_container;      /* it outlives its sandbox, and so does what narrows its policy */
    bool has_record;        /* it is attached again when its container restarts */
    bool hides_policy_file; /* the container has a stand-in where its policy was mounted */
    bool is_build;          /* a Dockerfile chose its policy, so `build-policy` bounds that */
    bool is_of_pod; /* of Kubernetes. A file of its policy is a ConfigMap's, and is followed */
    bool is_pause;  /* it only holds a pod's namespaces, and has no policy */
};

enum {
    KIND_RUNTIME,
    KIND_ATTACH,
    KIND_CGROUP,
    KIND_RUN,
    KIND_BUILD,
    KIND_POD,
    KIND_PAUSE,
    KIND_USER,
    KIND_COUNT
};

extern const struct kind kinds[KIND_COUNT];

/* Whether it has an engine's mounts and network. A user's slice has the host's. */
static inline bool kind_has_engine(const struct kind *kind)
{
    return kind && kind->is_container && kind != &kinds[KIND_USER];
}

/* NULL for NULL, and for an unknown name. */
const struct kind *kind_find(const char *name);

/* Where a part of a policy came from: a file, or a text and what to call it. */
struct source {
    char *file, *origin, *text;
    char *within; /* the volume that `file` is in, and that its links may not leave; or NULL */
    char *pin;    /* which file the runtime made read-only in a writable mount; or NULL */
};

struct sources ARRAY(struct source);

/* How much of an upload limit has been used. */
struct spending {
    uint64_t limit; /* its id */
    uint64_t used;
    uint64_t since;        /* the start of its period, in seconds since 1970; or 0 */
    uint64_t boot, booted; /* logfile_boot(), and when the same clock had that begin; or 0 */
};

struct spendings ARRAY(struct spending);

/* A secret that a sandbox was lent. */
struct loan {
    char *name, *placeholder;
    char *hosts;  /* its --for. They stay brokered, and closed to other keys, if it is removed */
    char *header; /* its --header, likewise; or NULL */
};

struct loans ARRAY(struct loan);

/* Something of the host's that is mounted in a container. */
struct bind {
    char *source, *destination;
    bool is_writable;
    bool opens_submounts; /* those below `source` are writable even if it is not */
};

struct binds ARRAY(struct bind);

/* Whether a sandbox can have packet sockets. Stored: append only. */
enum raw {
    RAW_UNKNOWN,
    RAW_NONE,
    RAW_HELD,
};

/* Whether the operator has accepted that it is weak. Stored: append only. */
enum consent {
    CONSENT_UNASKED, /* as by the runtime; or by a release up to 0.2.0, which only warned */
    CONSENT_WITHHELD,
    CONSENT_GIVEN,
};

/* Zeroed, it is empty. It owns all that it points to but the kind; a text may be NULL. */
struct spec {
    /* The policy as it was given. The daemon keeps where it came from, and passes the texts on. */
    struct sources sources;
    char *policy;          /* their normal form */
    uint64_t policy_bytes; /* their size, with includes */
    char *warnings;        /* on their doubtful lines, a line each */
    char *offered;         /* in place of `policy`, if an image may have written it */
    bool is_updated;       /* those are an `update`'s, and the next two what it was attached with */
    struct sources own_sources;
    char *own_policy;

    /* What whoever attaches it finds out. */
    const struct kind *kind;
    char *name, *container_id;
    char *life_id; /* what stands for it through restarts, where `container_id` does not */
    char *pod_namespace;
    char *engine_socket;
    uint64_t cgroup_id;
    bool is_fresh;    /* nothing has run in the cgroup yet */
    bool is_again;    /* its container has restarted and runs, so it must get some policy */
    bool is_lost;     /* and its own cannot be used, so it gets none */
    char *engine_dir; /* a directory that its engine removes with the container */
    char *netns_path;
    char *info;                /* the name of its directory in PATH_INFO, if it can see one */
    bool hides_info;           /* that directory is there for the broker's certificates alone */
    bool trusts_broker;        /* its variables point to those */
    struct texts certificates; /* the files that they named before */
    struct loans loans;
    char *image;
    struct labels labels;
    bool lacks_labels; /* its engine has yet to be asked for them, or for which are its own */
    /* Its DNS, as its engine set it. The lists have spaces between their items. */
    char *engine_dns;  /* the address of the engine's own server, if it is known to have one */
    char *nameservers; /* the others */
    char *search;      /* NULL until the daemon has put in the host's */
    char *own_domain;  /* the search domain that the engine serves */
    bool has_engines_servers; /* it is known that nobody chose `nameservers` for this container */
    struct hosts hosts;
    struct texts weak; /* how it could get past its policy */
    uint64_t consent;  /* enum consent */
    uint64_t raw;      /* enum raw */
    /* What it can write: through these mounts, or, where it borrows a namespace, as this user. */
    bool knows_writes;
    struct binds binds;
    uint64_t uid;

    /* What the daemon adds. */
    struct spendings spent; /* when that was last stored; the kernel has the present counts */
    char *barred_servers;   /* those of `nameservers` that a ceiling keeps from being asked */
    bool has_uplinks;       /* `nameservers` are the host's own, from behind systemd-resolved */

    uint64_t started; /* in seconds since 1970 */
    uint64_t epoch, netns_cookie, dns_port, broker_port;
    char *ca, *ca_key; /* its broker's authority, in PEM; or NULL */
    bool own_netns;
};

/* The parts of a spec. */
enum spec_part {
    SPEC_SOURCES = 1 << 0,  /* what `show` tells `reload` */
    SPEC_POLICY = 1 << 1,   /* what `update` replaces */
    SPEC_REQUEST = 1 << 2,  /* on the control socket, and in a bundle until its hook has run */
    SPEC_STATE = 1 << 3,    /* what a restart of the daemon needs, beside the compiler's files */
    SPEC_RECORD = 1 << 4,   /* what a restart of an attached container needs */
    SPEC_LIFELONG = 1 << 5, /* what a container keeps through restarts, though it is no edit */
    SPEC_NETWORK = 1 << 6,  /* what an engine may write only between `create` and `start` */
    SPEC_LABELS = 1 << 7,   /* what some tell only once it runs */
    SPEC_WEAKNESS = 1 << 8, /* what is found out anew of an attached container */
    SPEC_TEXTS = 1 << 9,    /* what of a request the daemon leaves unread */
    SPEC_FACTS = 1 << 10,   /* what the compiler is told */
    SPEC_SETTLED = 1 << 11, /* what of that it may change */
};

void spec_free(struct spec *spec);
#define AUTO_SPEC AUTO(spec_free)

/* Adds a part's fields to a JSON object, and returns that. */
json_object *spec_write(const struct spec *spec, enum spec_part part, json_object *object);
/*
 * Replaces a part's fields, and ignores other keys. -EBADMSG, naming the key, for a value of the
 * wrong type or range, or if one that the part needs is missing; then only spec_free() may follow.
 */
int spec_read(struct spec *spec, enum spec_part part, json_object *object, struct error *error);
/* Takes a part's keys out of an object. */
void spec_remove(enum spec_part part, json_object *object);
/* Replaces a part's fields with copies. */
void spec_copy(struct spec *to, const struct spec *from, unsigned parts);
/*
 * Holds the long texts of its sources once for all specs that have the same. Only the functions of
 * this file may then free or replace them.
 */
void spec_share_sources(struct spec *spec);
/* Frees a field's text, and gives it a copy of `text`, which may be NULL. */
void spec_set(char **field, const char *text);

/* Adds copies of those that are files. */
void sources_add_files(struct sources *to, const struct sources *from);
/* Adds a copy, unless it has that placeholder. Returns whether it did. */
bool loans_add(struct loans *loans, const struct loan *loan);
/* Sets `key` to an object of them, or of the own ones, unless there are none. */
void labels_put(json_object *to, const char *key, const struct labels *labels, bool only_own);
/* Adds a copy. */
void binds_add(struct binds *binds, struct bind bind);
void binds_free(struct binds *binds);

/* Whether a nameserver is on a container's own loopback, to which Docker's DNS would forward. */
bool spec_has_server_inside(const struct spec *spec, const struct endpoint *server);

bool sandbox_name_is_valid(const char *name);
