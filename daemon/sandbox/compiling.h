/* What the daemon tells a compiler of a sandbox, and what it believes of the answer. */
#pragma once

#include "daemon/sandbox/rulesets.h"
#include "protocol/compiler_link.h"
#include "protocol/spec.h"

/* A call with one of the operations of compiler/operations.c. `spec` may be NULL. */
struct compiler_call compiling_begin(const char *op, const struct spec *spec);
/* Takes over `fd`, which may be a negative errno, and then returns that. */
int compiling_add_input(struct compiler_call *call, struct message_fds *inputs, const char *name,
                        int fd, struct error *error);
/* Those of its files that a compiler reads, as far as it has them. */
int compiling_add_rules(struct compiler_call *call, struct message_fds *inputs,
                        const struct rules *rules, struct error *error);

/*
 * Takes the outputs, and what the compiler has settled of `spec`. Only the spec and `more` may have
 * named the files of its sources. After a failure the caller still releases `rules`.
 */
int compiling_take(struct compiler_call *call, struct spec *spec, const struct sources *more,
                   struct rules *rules, struct error *error);

/* These two wait for a compiler, and so are only for a daemon that is starting. */
int compiling_renew(struct spec *spec, struct rules *rules, struct error *error);
/* The caller frees `warnings`, which may be NULL. */
int compiling_check_settings(char **warnings, struct error *error);
