/* What a sandbox's policy says of a name that it asks for, and of the addresses in the answer. */
#pragma once

#include "policies/judge.h"
#include "resolver/dns/answer.h"
#include "resolver/serve/sandbox.h"

struct ruling {
    /* REASON_NAME_RULE, REASON_UNRESTRICTED, REASON_NAME_NOT_LISTED, or one that is final. */
    enum reason reason;
    bool may_answer;  /* an unlisted name may be, in audit mode */
    bool is_alias;    /* allowed because a listed name's CNAME chain holds it */
    bool is_wildcard; /* only a wildcard allows it */
    bool is_local;
    uint32_t found;
    const char *way; /* for an alias, the chain that led to it; good until the aliases change */
    char name[DNS_NAME_SIZE]; /* for an alias, the listed name */
};

struct address_ruling {
    enum reason reason; /* one that passes, or why it would be refused */
    enum guard guard;
    bool may_answer;
};

void judge_name(const struct sandbox *sandbox, const struct dname *name, struct ruling *ruling);
/* The first name on the answer's chain that a `!` entry denies, or NULL. */
const char *judge_chain(const struct sandbox *sandbox, const struct answer *answer);
/* The chain to grant: the way to the name, and on from there. False if it is too long. */
bool judge_whole_chain(const struct ruling *ruling, const struct answer *answer,
                       char chain[CHAIN_SIZE]);
struct address_ruling judge_address(const struct sandbox *sandbox, const struct ruling *ruling,
                                    const struct addr *addr);
/* Whether the kernel might refuse a connection for want of this name's grant. */
bool judge_needs_grant(const struct sandbox *sandbox, const struct ruling *ruling);
/* Takes the array. */
void judge_set_host_addresses(struct addr *addrs, size_t count);
