/* A policy: a set of rules, read from the grammar of docs/policy.md, and what it allows. */
#pragma once

#include "base/addr.h"
#include "base/util.h"

enum rule_kind {
    RULE_AUDIT,        /* mode=audit */
    RULE_BARE_SUBTREE, /* bare-names=subtree */
    RULE_BROKER,       /* broker=on */
    RULE_ANY,          /* `*`, which may have ports, and may deny if it does */
    RULE_ADDRESS,
    RULE_NAME,       /* example.com */
    RULE_SUBDOMAINS, /* *.example.com */
    RULE_SUBTREE,    /* .example.com */
    RULE_GLOB,       /* eu*.example.com */
};

enum method {
    METHOD_GET = 1 << 0,
    METHOD_HEAD = 1 << 1,
    METHOD_POST = 1 << 2,
    METHOD_PUT = 1 << 3,
    METHOD_PATCH = 1 << 4,
    METHOD_DELETE = 1 << 5,
    METHOD_OPTIONS = 1 << 6,
    METHOD_READ = 1 << 7, /* no method, but what `+read` allows */
};

/* By bit, as flags spell them. */
extern const char *const method_names[8];

struct rule {
    enum rule_kind kind;
    bool deny, allow_private, unchecked;
    uint8_t protocols;           /* enum protocol bits; ping only where no port is given */
    uint16_t port_min, port_max; /* 0 to 65535 for every port */
    uint8_t prefix_bits;         /* of `addr`, in the 16-byte form */
    struct addr addr;
    char *name; /* lower case; for a wildcard or a glob, what follows the first dot */
    char *glob; /* the first label of a RULE_GLOB, with one star or more */
    /* With `deny`, such a rule allows nothing, and refuses only what is past the limit. */
    uint64_t upload;    /* the most bytes that may be sent under it, or 0 */
    uint32_t period_s;  /* in each such time, or 0 */
    bool is_total;      /* `upload=`: a denying `*`, which takes in replies to inbound peers too */
    bool is_additional; /* `!upload=`: one that takes the place of no other */
    /* With either of these two, it allows or denies only some requests. */
    char *path;      /* in the normal form of policies/paths.h, or NULL */
    uint8_t methods; /* enum method bits; 0 for any */
    /* With `deny`, such a rule allows nothing, and only sends its hosts to the broker. */
    bool inspects, is_proxy;
    bool has_secret; /* only with `deny`: the same, and no credential but a secret's passes there */
    uint64_t deadline_ns; /* boot_ns() at which the kernel stops honouring it, or 0; not grammar */
};

struct policy_index;

/* Zeroed, it is the empty policy, which denies all. Seal it after changes and before questions. */
struct policy {
    struct rule *rules;
    size_t count, capacity;
    size_t source_bytes; /* read so far, includes too */
    bool audit, bare_subtree;
    bool unrestricted; /* holds an allowing `*` */
    bool denies_names; /* holds a `!` entry, an upload limit or a rule of the broker's for a name */
    bool brokers_names; /* holds the last of these */
    bool uses_broker;   /* some entry does, or may */
    bool wants_broker;  /* that, or broker=on */
    bool has_limits, has_deadlines, has_secrets;
    bool has_nameless_rules; /* beside `upload=` */
    size_t most_per_host; /* rules with one name or network, patterns directly below it included */
    bool is_bounded;      /* FOUND_BOUNDED holds; policy_check_ceiling() says why. Not grammar */
    struct policy_index *index;
};

void policy_free(struct policy *policy);
#define AUTO_POLICY AUTO(policy_free)

/* ---- Reading ---- */

/* Set the limits and zero the rest. It gathers every error, over any number of sources. */
struct policy_reader {
    size_t max_entries, max_bytes;
    const char *include_dir; /* searched before the presets; NULL for presets alone */
    /* It was taken once, perhaps by an earlier release. Only typed text can be meant otherwise. */
    bool is_normal_form;
    bool may_get_secrets; /* it is a sandbox's own, and its secrets are not known yet */
    size_t error_count, warning_count;
    /* Lines of "ORIGIN:LINE: 'TEXT': CAUSE; FIX", escaped; NULL while there is none. */
    char *errors, *warnings;
};

/* How the files of policies are read. It is file_read(), but in a process that can open none. */
extern int (*policy_file_reader)(const char *path, size_t max, char **text, size_t *len);

void policy_reader_free(struct policy_reader *reader);
/* Both add to `policy`, and return -EINVAL after any error: the policy must then not be used. */
int policy_read_text(struct policy_reader *reader, struct policy *policy, const char *origin,
                     const char *text, size_t len);
int policy_read_file(struct policy_reader *reader, struct policy *policy, const char *path);
/* Adds the error for a file that could not be read, and returns -EINVAL. */
int policy_read_failed(struct policy_reader *reader, const char *path, int err);
/* Reads what policy_format() wrote into an empty policy, and seals it. It opens no file. */
int policy_load(struct policy *policy, const char *text, struct error *error);

/* ---- Changing ---- */

/* Adds a copy. */
void policy_add(struct policy *policy, const struct rule *rule);
void policy_add_all(struct policy *policy, const struct policy *from);
/*
 * Removes what `postern revoke` means by each rule of `entries`: the same target, sign and ports,
 * whatever the flags; without ports, that target on any ports. Returns how many rules went.
 */
size_t policy_remove_all(struct policy *policy, const struct policy *entries);
/* Sorts, merges duplicates (the later deadline wins, and none is latest), and builds the index. */
void policy_seal(struct policy *policy);

/* Calls `visit` for each rule that only one of two sealed policies has, or that ends at another
 * time. */
void policy_each_difference(const struct policy *before, const struct policy *after,
                            void (*visit)(const struct rule *rule, bool is_added, void *context),
                            void *context);
/* An order in which only sealed policies that mean the same, deadlines too, are equal. */
int policy_compare(const struct policy *a, const struct policy *b);

/* ---- Writing ---- */

#define RULE_TEXT_SIZE 960
const char *rule_format(const struct rule *rule, char text[RULE_TEXT_SIZE]);
/* For a `!` rule that refuses no host, though it looks so: what it does. Else NULL. */
const char *rule_explain(const struct rule *rule);
/* An entry a line. The caller frees it. */
char *policy_format(const struct policy *policy);

/* ---- Asking ---- */

/* Whether a sealed policy has just this rule, until the same time. */
bool policy_has(const struct policy *policy, const struct rule *rule);
/* bare-names=subtree or broker=on, which neither allow nor deny. */
bool rule_is_setting(const struct rule *rule);
bool rule_is_for_requests(const struct rule *rule);
/* On a secret's host, only such an allow rule lets a request write without a placeholder. */
bool rule_names_path_and_method(const struct rule *rule);
/* Whether it sends its hosts to the broker, whatever else allows them. */
bool rule_forces(const struct rule *rule);
/* Whether it does that, or allows only some requests. */
bool rule_uses_broker(const struct rule *rule);
/*
 * Whether it holds anything back: it is a denial, or has a limit, `+inspect` or `+proxy`. That part
 * of an added entry lasts for a container's life, and that of a ceiling's is in every policy.
 */
bool rule_restricts(const struct rule *rule);
/* Whether it is a `!` rule that refuses its hosts and ports outright. */
bool rule_shuts(const struct rule *rule);
/* Makes a denial of HTTPS one of HTTP/3 too, which `*` would otherwise leave open. */
void rule_deny_http3(struct rule *rule);
/* The `+inspect` or `+proxy` of a rule, as a rule that allows nothing. It shares
 * the rule's texts. */
struct rule rule_force_alone(const struct rule *rule);
/* The enum found bits that a rule gives a destination whose host, protocol and port it matches. */
uint32_t rule_found(const struct rule *rule);
/* The kind that a rule has in this policy: bare-names=subtree turns names into subtrees. */
enum rule_kind policy_rule_kind(const struct policy *policy, const struct rule *rule);
/* Whether it allows the names directly below a public suffix, where anyone can own one. */
bool policy_rule_is_for_anyone(const struct policy *policy, const struct rule *rule);

struct match {
    uint32_t found;          /* enum found bits, for bpf/verdict.h */
    const struct rule *rule; /* a deny if one matched, else the narrowest allow, else NULL */
    /* Stands for all the ports that `!` names close for this host, whatever was asked; else 0. */
    uint64_t denials;
    uint64_t openings; /* the same for all the ports, with their flags, that allow entries open */
};

/*
 * Every rule that matches, for one protocol and port (0 for ping). With `protocol` 0 it asks about
 * any port: then allow rules count whatever their ports, and deny rules only if they have none.
 * Both report FOUND_ANY, FOUND_AUDIT and a denying `*`; neither `*` nor audit sets FOUND_ALLOW or
 * FOUND_LISTED. Deadlines are not looked at. `name` is lower case, without a trailing dot.
 */
struct match policy_match_name(const struct policy *policy, const char *name, uint8_t protocol,
                               uint16_t port);
/* For the first name of a chain, with the denials of the others. */
struct match policy_match_chain(const struct policy *policy, const char *chain, uint8_t protocol,
                                uint16_t port);
struct match policy_match_address(const struct policy *policy, const struct addr *addr,
                                  uint8_t protocol, uint16_t port);
