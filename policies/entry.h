/* One entry of the grammar, other than an include. Errors read "CAUSE; FIX". */
#pragma once

#include "policies/paths.h"
#include "policies/policy.h"

/* Room for the longest name in four-byte characters, and a path. */
#define ENTRY_LEN_MAX 1700

/* A rule together with the text that it points to, so it must not be copied. */
struct entry {
    struct rule rule;
    char name[NAME_LEN_MAX + 1];
    char glob[LABEL_LEN_MAX + 1];
    char path[RULE_PATH_LEN_MAX + 1];
    bool is_typed;
};

/* It takes all that any release has stored, so no new refusal may go here. */
int entry_parse(const char *text, size_t len, struct entry *entry, struct error *error);
/* The same for what a person wrote. It also refuses what does not mean what it seems to. */
int entry_parse_typed(const char *text, size_t len, struct entry *entry, struct error *error);

/* The part of an entry before its ports, in lower case, which this changes. */
int host_parse(char *text, struct entry *entry, struct error *error);
