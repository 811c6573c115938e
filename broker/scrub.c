#include "broker/scrub.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <sys/param.h>

#define LEAD_LEN 3
#define ESCAPE_LEN_MAX 6 /* \u002b */

typedef char block __attribute__((vector_size(16)));
typedef uint64_t block_halves __attribute__((vector_size(16)));

void scrub_free(struct scrub *scrub)
{
    ARRAY_EACH (form, &scrub->forms) {
        free(form->text);
        free(form->stand_in);
    }
    free(scrub->forms.at);
    free(scrub->held);
    *scrub = (struct scrub){0};
}

void scrub_add(struct scrub *scrub, const char *text, const char *stand_in)
{
    ARRAY_EACH (form, &scrub->forms)
        if (strcmp(form->text, text) == 0)
            return;
    ARRAY_ADD(&scrub->forms,
              (struct form){xstrdup(text), xstrdup(stand_in), strlen(text), NULL, NULL});
}

size_t scrub_reach(const struct scrub *scrub)
{
    size_t len = 0;

    ARRAY_EACH (form, &scrub->forms)
        len = MAX(len, form->len);
    return ESCAPE_LEN_MAX * len;
}

/* ---- Finding one form ---- */

/* Neither JSON nor a URL has reason to escape these. */
static bool is_plain(char c)
{
    return isalnum((unsigned char)c) || c == '-' || c == '_' || c == '.';
}

static bool may_start(const struct form *form, char c)
{
    return c == form->text[0] || (!is_plain(form->text[0]) && (c == '\\' || c == '%'));
}

/* Takes one character, which may be escaped. */
static char take_character(const char **at, const char *end)
{
    const char *from = *at;
    size_t left = (size_t)(end - from);
    size_t mark = *from == '%' ? 1 : left >= 4 && memcmp(from, "\\u00", 4) == 0 ? 4 : 0;

    if (mark && left >= mark + 2 && isxdigit((unsigned char)from[mark]) &&
        isxdigit((unsigned char)from[mark + 1])) {
        *at += mark + 2;
        return (char)strtol((char[]){from[mark], from[mark + 1], '\0'}, NULL, 16);
    }
    *at += *from == '\\' && left >= 2 && from[1] && strchr("/\\\"", from[1]) ? 2 : 1;
    return (*at)[-1];
}

/* Where the form ends, if it starts at `at`; else NULL. No comparison stops at a difference. */
static const char *match(const struct form *form, const char *at, const char *end)
{
    unsigned differences = 0;
    size_t count = 0;

    if ((size_t)(end - at) < form->len)
        return NULL;
    if (CRYPTO_memcmp(at, form->text, form->len) == 0)
        return at + form->len;
    if (!memchr(at, '\\', form->len) && !memchr(at, '%', form->len))
        return NULL;
    for (; count < form->len && at < end; count++)
        differences |= (unsigned char)(take_character(&at, end) ^ form->text[count]);
    return !differences && count == form->len ? at : NULL;
}

static inline block equal_bytes(const char *at, char wanted)
{
    block bytes;

    memcpy(&bytes, at, sizeof(bytes));
    return bytes == wanted;
}

/*
 * Skips to where the `lead` first bytes of a form stand, or nearly to the end. memmem() would be as
 * quick, but its speed shows which pairs of bytes the whole form has.
 */
static const char *skip(const char *text, size_t lead, const char *at, const char *end)
{
    size_t middle = lead / 2, last = lead - 1;
    char a = text[0], b = text[middle], c = text[last];

    for (; (size_t)(end - at) >= sizeof(block) + LEAD_LEN; at += sizeof(block)) {
        block hits = equal_bytes(at, a) & equal_bytes(at + middle, b) & equal_bytes(at + last, c);

        if (((block_halves)hits)[0] | ((block_halves)hits)[1])
            for (size_t i = 0; i < sizeof(block); i++)
                if (hits[i])
                    return at + i;
    }
    return at;
}

/* Sets the form's next place, which is `end` if it has none. */
static void find(struct form *form, const char *at, const char *end)
{
    size_t lead = 0;

    while (lead < LEAD_LEN && is_plain(form->text[lead]))
        lead++;
    for (; (at = lead ? skip(form->text, lead, at, end) : at) < end; at++)
        if (may_start(form, *at) && (form->found_end = match(form, at, end)))
            break;
    form->found = at;
}

/* ---- Replacing them all ---- */

/* Passes on all up to the end of the last form, and returns where that is. */
static const char *replace(struct scrub *scrub, const char *at, const char *end,
                           scrub_output *output, void *context)
{
    ARRAY_EACH (form, &scrub->forms)
        find(form, at, end);
    for (;;) {
        const struct form *first = NULL;

        ARRAY_EACH (form, &scrub->forms) {
            if (form->found < at)
                find(form, at, end);
            if (form->found < end && (!first || form->found < first->found ||
                                      (form->found == first->found && form->len > first->len)))
                first = form;
        }
        if (!first)
            return at;
        if (first->found > at)
            output(context, at, (size_t)(first->found - at));
        scrub->has_replaced = true;
        output(context, first->stand_in, strlen(first->stand_in));
        at = first->found_end;
    }
}

static void append(void *context, const char *data, size_t len)
{
    AUTO_FREE char *part = must(strndup(data, len));

    text_append(context, part);
}

char *scrub_text(struct scrub *scrub, const char *text)
{
    char *result = NULL;
    size_t len = strlen(text);
    bool has_room = false;

    ARRAY_EACH (form, &scrub->forms)
        has_room |= form->len <= len;
    if (!has_room)
        return NULL;
    struct scrub apart = {.forms = scrub->forms};
    const char *rest = replace(&apart, text, text + len, append, &result);

    if (result)
        text_append(&result, rest);
    return result;
}

static bool may_be_in(const struct form *form, char c)
{
    return is_plain(c) || (c && strchr("+/=\\%", c)) || memchr(form->text, c, form->len);
}

/* The earliest place in the last word at which some form could start, by its first byte alone. */
static const char *find_unfinished(const struct scrub *scrub, const char *start, const char *end)
{
    const char *earliest = end;

    ARRAY_EACH (form, &scrub->forms) {
        const char *limit = end - MIN((size_t)(end - start), ESCAPE_LEN_MAX * form->len);

        for (const char *at = end; at > limit && may_be_in(form, at[-1]); at--)
            if (may_start(form, at[-1]))
                earliest = MIN(earliest, at - 1);
    }
    return earliest;
}

void scrub_feed(struct scrub *scrub, const char *data, size_t len, scrub_output *output,
                void *context)
{
    AUTO_FREE char *joined = TAKE(scrub->held);

    if (joined) {
        joined = xreallocarray(joined, scrub->held_len + len, 1);
        memcpy(joined + scrub->held_len, data, len);
        len += scrub->held_len;
        data = joined;
    }
    const char *end = data + len, *rest = replace(scrub, data, end, output, context);
    const char *unfinished = find_unfinished(scrub, rest, end);

    scrub->held_len = (size_t)(end - unfinished);
    if (scrub->held_len > 0)
        scrub->held = memcpy(xreallocarray(NULL, scrub->held_len, 1), unfinished, scrub->held_len);
    if (unfinished > rest)
        output(context, rest, (size_t)(unfinished - rest));
}

void scrub_finish(struct scrub *scrub, scrub_output *output, void *context)
{
    AUTO_FREE char *held = TAKE(scrub->held);

    if (held)
        output(context, held, scrub->held_len);
}
