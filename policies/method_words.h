/*
 * Recognises `DELETE https://example.com/v1`, as an API's manual writes a request. The grammar
 * alone would take the method for a host, and allow every method at the URL: after a `!` too.
 */
#pragma once

#include "policies/forms.h"

/* Whether two arguments in a row must be read as one line, since one of them is a method. */
bool method_words_join(const char *left, const char *right);
/* Calls `refuse` for each such place, with the entry that was meant. Returns whether none was. */
bool method_words_check(const char *text, size_t len, form_listener *refuse, void *context);
