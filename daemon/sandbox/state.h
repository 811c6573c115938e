/*
 * A file per sandbox under PATH_STATE, named by its cgroup id. It is written before the kernel is
 * told, so a restart always finishes a change and never undoes one. docs/architecture.md has the
 * format.
 */
#pragma once

#include "daemon/sandbox/rulesets.h"
#include "protocol/spec.h"

/* With the files of its rules. */
int state_save(uint64_t id, const struct spec *spec, const struct rules *rules,
               struct error *error);
/*
 * -EPROTO for a newer format, -EBADMSG for damage. After a failure the rules are empty, and the
 * spec is whole or empty. After a success the rules have their terms, and if they have no ruleset,
 * a compiler must make the rest anew.
 */
int state_load(uint64_t id, struct spec *spec, struct rules *rules, struct error *error);
bool state_exists(uint64_t id);
void state_remove(uint64_t id);
/* The ids that have a file, in ascending order. */
int state_list(uint64_t **ids, size_t *count);
