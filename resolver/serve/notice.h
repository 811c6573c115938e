/* Events for the log, without the noise that stub resolvers make. */
#pragma once

#include "resolver/serve/judge.h"

/* It makes a timer, which the lockdown would forbid. */
int notice_start(struct error *error);

/* A name was refused. */
void notice_refusal(struct sandbox *sandbox, const char *name, uint16_t type, enum reason reason);
/* A name that may be answered was asked for. */
void notice_asked(struct sandbox *sandbox, const char *name);
/* It was answered, with data or without. */
void notice_answer(struct sandbox *sandbox, const struct ruling *ruling,
                   const struct answer *answer);
/* It could not be, through no fault of the policy's. */
void notice_failure(struct sandbox *sandbox, const char *name, uint16_t type, enum reason reason);
/* An address was removed from an answer, or in audit mode would have been. */
void notice_address(struct sandbox *sandbox, const char *name, const struct addr *addr,
                    struct address_ruling ruling);
/* A query failed at a limit. Repeats of one moment make one event; the counters have them all. */
void notice_limit(struct sandbox *sandbox, const char *name, enum reason reason);

/* Sends all that is held back. */
void notice_flush(void);
/* Sends what is held back for one sandbox, and forgets it. */
void notice_finish(struct sandbox *sandbox);
