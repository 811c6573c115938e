#include "policies/tokens.h"

#include <ctype.h>

#include "policies/decode.h"

static bool is_separator(uint32_t c)
{
    return c == ' ' || c == ',' || (c >= '\t' && c <= '\r') || c == 0xa0 ||
           (c >= 0x2000 && c <= 0x200a) || c == 0x202f || c == 0x3000;
}

/*
 * Quotes and invisible marks are dropped from the ends of an entry, and never split one: half of a
 * name is someone else's name.
 */
static bool is_wrapping(uint32_t c)
{
    return c == '"' || c == '\'' || c == '`' || (c >= 0x2018 && c <= 0x201f) ||
           (c >= 0x200b && c <= 0x200f) || c == 0x2060 || c == 0xfeff;
}

void tokens_start(struct tokens *tokens, const char *text, size_t len)
{
    *tokens = (struct tokens){
        .at = text,
        .end = text + len,
        .newline = memchr(text, '\n', len) ? '\n' : '\r',
        .line = 1,
        .line_is_fresh = true,
        .line_start = text,
    };
}

static void skip_to_entry(struct tokens *tokens, struct token *token)
{
    bool in_comment = false;

    while (tokens->at < tokens->end) {
        uint32_t c;
        size_t len = decode_char(tokens->at, (size_t)(tokens->end - tokens->at), &c);

        if (*tokens->at == tokens->newline) {
            tokens->line++;
            tokens->line_is_fresh = true;
            tokens->line_start = tokens->at + 1;
            in_comment = false;
        } else if (c == ',' && !in_comment) {
            token->follows_comma = true;
        } else if (c == '#') {
            in_comment = true;
        } else if (!in_comment && !is_separator(c) && !is_wrapping(c)) {
            return;
        }
        tokens->at += len;
    }
}

static void take_entry(struct tokens *tokens, struct token *token)
{
    token->text = tokens->at;
    token->line = tokens->line;
    token->line_start = tokens->line_start;
    while (tokens->at < tokens->end) {
        uint32_t c;
        size_t len = decode_char(tokens->at, (size_t)(tokens->end - tokens->at), &c);

        /* As a comment, Ruby's /users/#{id}/keys would leave all of /users. */
        if ((c == '#' && tokens->at[1] != '{') || is_separator(c))
            return;
        tokens->at += len;
        if (!is_wrapping(c))
            token->len = (size_t)(tokens->at - token->text);
    }
}

static bool is_spelt(const struct token *token, const char *text)
{
    return token->len == strlen(text) && memcmp(token->text, text, token->len) == 0;
}

bool tokens_next_word(struct tokens *tokens, struct token *token)
{
    *token = (struct token){0};
    for (;;) {
        skip_to_entry(tokens, token);
        if (tokens->at == tokens->end)
            return false;
        take_entry(tokens, token);

        bool is_markup =
            tokens->line_is_fresh && (is_spelt(token, "-") || is_spelt(token, "---") ||
                                      is_spelt(token, "...") || is_spelt(token, "~~~"));

        tokens->line_is_fresh = false;
        if (!is_markup)
            return true;
    }
}

bool token_labels_fence(const struct tokens *tokens, const struct token *token)
{
    const char *start = token->line_start + strspn(token->line_start, " \t");

    return start + 3 == token->text && memcmp(start, "```", 3) == 0 &&
           token->text + token->len == tokens->at && !memchr(token->text, '.', token->len) &&
           !memchr(token->text, ':', token->len) &&
           strchr("\r\n", tokens->at[strspn(tokens->at, " \t")]);
}

static bool ends_in_port(const struct token *token)
{
    return isdigit((unsigned char)token->text[token->len - 1]) &&
           memchr(token->text, ':', token->len) &&
           !memmem(token->text, token->len, "://", strlen("://"));
}

bool token_takes_protocol(const struct token *token, const struct token *next)
{
    const char *end = token->text + token->len;

    return next->len == strlen("tcp") && end + strspn(end, " \t") == next->text &&
           (strncasecmp(next->text, "tcp", next->len) == 0 ||
            strncasecmp(next->text, "udp", next->len) == 0) &&
           ends_in_port(token);
}

bool tokens_next(struct tokens *tokens, struct token *token)
{
    do {
        if (!tokens_next_word(tokens, token))
            return false;
    } while (token_labels_fence(tokens, token));
    struct tokens ahead = *tokens;
    struct token next;

    if (*tokens->at != '\n' && tokens_next_word(&ahead, &next) &&
        token_takes_protocol(token, &next)) {
        token->len = (size_t)(next.text - token->text) + next.len;
        *tokens = ahead;
    }
    return true;
}
