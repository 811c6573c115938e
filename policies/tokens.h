/* Splits policy text into entries, without comments, quotes and YAML's dashes. */
#pragma once

#include "base/util.h"

struct tokens {
    const char *at, *end;
    char newline; /* CR only in a text with no LF, so that a CR cannot end a comment unseen */
    size_t line;
    bool line_is_fresh;
};

/* Not terminated, and it may hold any bytes. */
struct token {
    const char *text;
    size_t len, line;
};

void tokens_start(struct tokens *tokens, const char *text, size_t len);
bool tokens_next(struct tokens *tokens, struct token *token);
