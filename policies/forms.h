/*
 * Recognises text that reads as entries but was meant as something else: another tool's syntax, a
 * denial in words, a heading. Almost any word is a valid host, so the grammar alone would allow it.
 */
#pragma once

#include "policies/tokens.h"

/* Told of a line, whose `text` is the whole of it. `cause` reads "CAUSE; FIX". */
typedef void form_listener(const struct token *line, const char *cause, void *context);

/*
 * Calls `refuse` once, and returns false, for a text that would allow what it does not mean to.
 * Otherwise it calls `warn` for each line that is read as meant, but is not in the grammar. `text`
 * has a NUL after its end.
 */
bool forms_check(const char *text, size_t len, form_listener *refuse, form_listener *warn,
                 void *context);
