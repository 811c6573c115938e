#include "policies/tokens.h"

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
    };
}

static void skip_to_entry(struct tokens *tokens)
{
    bool in_comment = false;

    while (tokens->at < tokens->end) {
        uint32_t c;
        size_t len = decode_char(tokens->at, (size_t)(tokens->end - tokens->at), &c);

        if (*tokens->at == tokens->newline) {
            tokens->line++;
            tokens->line_is_fresh = true;
            in_comment = false;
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
    *token = (struct token){.text = tokens->at, .line = tokens->line};
    while (tokens->at < tokens->end) {
        uint32_t c;
        size_t len = decode_char(tokens->at, (size_t)(tokens->end - tokens->at), &c);

        if (c == '#' || is_separator(c))
            return;
        tokens->at += len;
        if (!is_wrapping(c))
            token->len = (size_t)(tokens->at - token->text);
    }
}

bool tokens_next(struct tokens *tokens, struct token *token)
{
    for (;;) {
        skip_to_entry(tokens);
        if (tokens->at == tokens->end)
            return false;
        take_entry(tokens, token);

        bool is_bullet = tokens->line_is_fresh && token->len == 1 && token->text[0] == '-';

        tokens->line_is_fresh = false;
        if (!is_bullet)
            return true;
    }
}
