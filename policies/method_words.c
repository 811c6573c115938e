#include "policies/method_words.h"

#include <ctype.h>

#include "policies/entry.h"

#define FLAGS_SIZE sizeof("+get+head+post+put+patch+delete+options")

/* Methods in a row on one line, as in "GET, HEAD" or "GET|HEAD". */
struct methods {
    struct token first, last;
    unsigned bits; /* enum method */
    bool denies;
    bool is_certain;  /* it is in capitals, or follows a `!`, as no container's name does */
    bool has_no_flag; /* one of them is a method that no entry can name */
};

static bool is_word(const char *text, size_t len, const char *word)
{
    return len == strlen(word) && strncasecmp(text, word, len) == 0;
}

static bool take_method(struct methods *methods, const char *text, size_t len)
{
    static const char *const others[] = {"CONNECT", "TRACE", "ANY", "ALL"};

    for (size_t i = 0; 1U << i < METHOD_READ; i++) {
        if (!is_word(text, len, method_names[i]))
            continue;
        methods->bits |= 1U << i;
        methods->is_certain |= isupper((unsigned char)text[len - 1]) != 0;
        return true;
    }
    /* In lower case, these are likely names of containers. */
    for (size_t i = 0; i < COUNT(others); i++)
        if (len == strlen(others[i]) && memcmp(text, others[i], len) == 0)
            return methods->has_no_flag = methods->is_certain = true;
    return false;
}

/* Adds a word to `methods`, if all of it is methods. */
static bool take_word(struct methods *methods, const struct token *word)
{
    const char *at = word->text + (word->text[0] == '!'), *end = word->text + word->len;
    struct methods more = *methods;

    for (const char *stop = at; stop < end; at = stop + 1) {
        for (stop = at; stop < end && *stop != '|' && *stop != '/';)
            stop++;
        if (!take_method(&more, at, (size_t)(stop - at)))
            return false;
    }
    if (at <= end) /* a `!` alone */
        return false;
    more.denies |= word->text[0] == '!';
    more.is_certain |= more.denies;
    more.first = more.first.text ? more.first : *word;
    more.last = *word;
    *methods = more;
    return true;
}

/* A spreadsheet puts a comma between a method and its URL; so does a list, after a host `post`. */
static bool is_about(const struct methods *methods, const struct token *word, bool is_adjacent)
{
    if (!word->text || word->line != methods->first.line)
        return false;
    if (memmem(word->text, word->len, "://", strlen("://")))
        return is_adjacent || methods->is_certain;
    return is_adjacent && memchr(word->text, '.', word->len);
}

/*
 * A method that has no flag, or a word for a kind of access. Each could be a container's name, so
 * it counts only beside a URL. `is_adjacent` says that no comma parts the two.
 */
static bool is_like_method(const struct token *word, const struct token *url, bool is_adjacent)
{
    static const char *const known[] = {
        "propfind", "proppatch", "mkcol", "copy",  "move",  "lock", "unlock", "report", "search",
        "query",    "list",      "purge", "trace", "write", "any",  "all",    "connect"};

    if (!word->text || !url->text || word->line != url->line ||
        !memmem(url->text, url->len, "://", strlen("://")))
        return false;
    bool denies = word->text[0] == '!', is_known = false;
    const char *text = word->text + denies;
    size_t len = word->len - denies;
    bool has_capitals = len >= strlen("GET") && strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") >= len;

    for (size_t i = 0; i < COUNT(known); i++)
        is_known |= is_word(text, len, known[i]);
    if (!is_adjacent)
        return is_known && has_capitals;
    return has_capitals || (is_known && denies) || is_word(text, len, "read") ||
           is_word(text, len, "read-only") || is_word(text, len, "readonly");
}

/* NULL if no entry means just that. */
static const char *entry_for(const struct methods *methods, const struct token *target,
                             char text[RULE_TEXT_SIZE])
{
    char flags[FLAGS_SIZE] = "", *end = flags;
    struct entry entry;

    if (!target || methods->has_no_flag || target->len > ENTRY_LEN_MAX ||
        memchr(target->text, '\0', target->len))
        return NULL;
    for (size_t i = 0; 1U << i < METHOD_READ; i++)
        if (methods->bits & 1U << i)
            end = stpcpy(stpcpy(end, "+"), method_names[i]);
    AUTO_FREE char *meant =
        xasprintf("%s%.*s%s", methods->denies && target->text[0] != '!' ? "!" : "",
                  (int)target->len, target->text, flags);

    if (entry_parse_typed(meant, strlen(meant), &entry, &(struct error){""}) ||
        entry.rule.methods != methods->bits)
        return NULL;
    return rule_format(&entry.rule, text);
}

/* `target` may be NULL. */
static void refuse_methods(const struct methods *methods, const struct token *target,
                           form_listener *refuse, void *context)
{
    const struct token *first =
        target && target->text < methods->first.text ? target : &methods->first;
    const struct token *last =
        target && target->text > methods->last.text ? target : &methods->last;
    char text[RULE_TEXT_SIZE];
    const char *entry = entry_for(methods, target, text);
    AUTO_FREE char *cause =
        entry
            ? xasprintf("a method is a flag, and would be read as a host here; write %s", entry)
            : xasprintf(
                  "a method would be read as a host here; put it after its URL as a flag, "
                  "as in URL+get, URL+read or !URL+delete, or write a host of that name as NAME:*");

    refuse(&(struct token){.text = first->text,
                           .len = (size_t)(last->text - first->text) + last->len,
                           .line = first->line},
           cause, context);
}

/* At the end of the text, the word has no text. */
static struct token next_word(struct tokens *tokens)
{
    struct token word;

    return tokens_next(tokens, &word) ? word : (struct token){0};
}

bool method_words_check(const char *text, size_t len, form_listener *refuse, void *context)
{
    struct token before = {0};
    struct tokens tokens;
    bool is_clean = true;

    tokens_start(&tokens, text, len);
    for (struct token word = next_word(&tokens); word.text;) {
        struct methods methods = {0};
        size_t line = word.line;

        while (word.text && word.line == line && take_word(&methods, &word))
            word = next_word(&tokens);
        if (!methods.first.text) {
            struct token next = next_word(&tokens);

            if (is_like_method(&word, &next, !next.follows_comma) ||
                is_like_method(&word, &before, !word.follows_comma)) {
                refuse_methods(&(struct methods){.first = word, .last = word}, NULL, refuse,
                               context);
                is_clean = false;
            }
            before = word;
            word = next;
            continue;
        }
        bool follows = is_about(&methods, &before, !methods.first.follows_comma);
        bool leads = is_about(&methods, &word, !word.follows_comma) &&
                     !(follows && word.follows_comma && !methods.first.follows_comma);

        if (!leads && (follows || methods.is_certain))
            refuse_methods(&methods, follows ? &before : NULL, refuse, context);
        is_clean &= !leads && !follows && !methods.is_certain;
        /* Each URL that follows is meant with those methods, and would otherwise get all. */
        for (; leads; leads = !word.follows_comma && is_about(&methods, &word, true)) {
            refuse_methods(&methods, &word, refuse, context);
            word = next_word(&tokens);
        }
        before = (struct token){0};
    }
    return is_clean;
}

static void ignore(const struct token *token, const char *cause, void *context)
{
    (void)token;
    (void)cause;
    (void)context;
}

bool method_words_join(const char *left, const char *right)
{
    AUTO_FREE char *both = xasprintf("%s %s", left, right);
    struct token word = {.text = left, .len = strlen(left)};

    return (word.len > 0 && take_word(&(struct methods){0}, &word)) ||
           !method_words_check(both, strlen(both), ignore, NULL);
}
