/* Splits policy text into entries, without comments, quotes, YAML's dashes
 * and Markdown's fences. */
#pragma once

#include "base/util.h"

struct tokens {
    const char *at, *end;
    char newline; /* CR only in a text with no LF, so that a CR cannot end a comment unseen */
    size_t line;
    bool line_is_fresh;
    const char *line_start;
};

/* Not terminated, and it may hold any bytes. */
struct token {
    const char *text;
    size_t len, line;
    const char *line_start;
    bool follows_comma;
};

/* `text` has a NUL after its end. */
void tokens_start(struct tokens *tokens, const char *text, size_t len);
/* As tokens_next(), but with the word after a code fence too. */
bool tokens_next_word(struct tokens *tokens, struct token *token);
/* Whether it is such a word, as in "```text". */
bool token_labels_fence(const struct tokens *tokens, const struct token *token);
/* Whether `next` is the protocol of a word that ends in a port, as in "example.com:443 tcp". */
bool token_takes_protocol(const struct token *token, const struct token *next);
/* A word and such a protocol are one token. */
bool tokens_next(struct tokens *tokens, struct token *token);
