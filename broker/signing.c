#include "broker/signing.h"

#include <fnmatch.h>
#include <openssl/evp.h>

/* Longer than people's names, and shorter than the tokens that servers take in their place. */
#define NAME_LEN 20
#define SCHEME_LEN_MAX 24
#define SEPARATORS " ,;:=\""

static char *base64_of(const char *text)
{
    char *encoded = xcalloc(4 * (strlen(text) / 3 + 1) + 1, 1);

    EVP_EncodeBlock((uint8_t *)encoded, (const uint8_t *)text, (int)strlen(text));
    return encoded;
}

/* NULL unless it is a text. */
static char *from_base64(const char *encoded)
{
    size_t len = strlen(encoded);
    AUTO_FREE char *text = xcalloc(len + 1, 1);
    int decoded = EVP_DecodeBlock((uint8_t *)text, (const uint8_t *)encoded, (int)len);

    if (decoded <= 0)
        return NULL;
    decoded -= (encoded[len - 1] == '=') + (encoded[len - 2] == '=');
    return strlen(text) == (size_t)decoded ? TAKE(text) : NULL;
}

struct signing signing_start(uint32_t secrets, struct scrub *scrub)
{
    struct signing signing = {.scrub = scrub};

    for (size_t i = 0; i < broker.secrets.count; i++)
        signing.usable |= broker.secrets.at[i].value ? secrets & 1U << i : 0;
    return signing;
}

void signing_use(struct signing *signing, const struct lent_secret *secret)
{
    signing->signer = signing->signer ?: secret;
    scrub_add(signing->scrub, secret->value, secret->placeholder);
}

void signing_watch_base64(struct scrub *scrub, const struct lent_secret *secret)
{
    AUTO_FREE char *value = base64_of(secret->value);
    AUTO_FREE char *placeholder = base64_of(secret->placeholder);

    scrub_add(scrub, value, placeholder);
}

char *signing_restore(struct signing *signing, const struct lent_secret *secret, const char *text)
{
    AUTO(scrub_free) struct scrub backwards = {0};
    struct lent_secret reversed = {.placeholder = secret->value, .value = secret->placeholder};

    scrub_add(&backwards, secret->placeholder, secret->value);
    signing_watch_base64(&backwards, &reversed);
    char *restored = scrub_text(&backwards, text);

    if (restored)
        signing_watch_base64(signing->scrub, secret);
    return restored ?: xstrdup(text);
}

/* ---- Words ---- */

/* The value for a word that is a placeholder, or NULL. */
static const char *value_for(struct signing *signing, const char *word)
{
    ARRAY_EACH (secret, &broker.secrets) {
        if (signing_may_use(signing, secret) && strcmp(word, secret->placeholder) == 0) {
            signing_use(signing, secret);
            return secret->value;
        }
    }
    return NULL;
}

static bool matches_any(const char *word, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], word, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* Whether it can only be a user's name or address. Some servers take a token in that place. */
static bool is_name(const struct signing *signing, const char *word)
{
    static const char *const fixed[] = {"x-bitbucket-api-token-auth",
                                        "00000000-0000-0000-0000-000000000000"};
    static const char numbered[] = "gitlab+deploy-token-";
    size_t local = strcspn(word, "@");
    bool is_one = (local <= NAME_LEN && strlen(word + local) <= NAME_LEN + 1) ||
                  matches_any(word, fixed, COUNT(fixed)) ||
                  (text_starts_with(word, numbered) &&
                   parse_number(word + strlen(numbered), INT64_MAX, &(uint64_t){0}) == 0);

    ARRAY_EACH (secret, &broker.secrets)
        is_one |= signing_may_use(signing, secret) && text_equals(word, secret->user);
    return is_one;
}

/* USER:PASSWORD, of which either may be the key. */
static char *swap_basic(struct signing *signing, const char *encoded)
{
    static const char *const fillers[] = {"", "x", "x-oauth-basic", "api_token"};
    AUTO_FREE char *pair = from_base64(encoded);
    char *password = pair;
    const char *user = strsep(&password, ":");

    if (!password)
        return NULL;
    const char *as_user = value_for(signing, user), *as_password = value_for(signing, password);

    if (as_password ? !as_user && !is_name(signing, user)
                    : !as_user || !matches_any(password, fillers, COUNT(fillers)))
        return NULL;
    AUTO_FREE char *swapped = xasprintf("%s:%s", as_user ?: user, as_password ?: password);
    AUTO_FREE char *sent = base64_of(swapped);

    scrub_add(signing->scrub, sent, encoded);
    return xasprintf("Basic %s", sent);
}

static bool names_credential(const char *parameter)
{
    static const char *const marks[] = {"*token*", "*key*",  "*secret*", "*pass*",
                                        "*auth*",  "*cred*", "*sig*",    "*sess*"};

    return matches_any(parameter, marks, COUNT(marks));
}

/*
 * Beside a placeholder may stand a scheme, a user before a colon, and parameters that are no
 * credentials: `Api-Key K`, `ApiKey me:K`, `Token token="K", email=me@example.com`.
 */
static char *swap_words(struct signing *signing, const char *text)
{
    AUTO_FREE char *swapped = NULL;
    bool has_placeholder = false, may_be_name = false, is_led = false;

    for (const char *at = text; *at;) {
        size_t len = strcspn(at, SEPARATORS), gap = strspn(at + len, SEPARATORS);
        AUTO_FREE char *word = must(strndup(at, len));
        AUTO_FREE char *after = must(strndup(at + len, gap));
        const char *value = value_for(signing, word);
        bool is_scheme = at == text && *after == ' ' && len <= SCHEME_LEN_MAX;
        bool is_parameter = strcmp(after, "=") == 0 || text_starts_with(after, "=\"");
        bool leads = (is_parameter || strcmp(after, ":") == 0) && at[len + gap];

        if (!value && is_led && (leads || !may_be_name))
            return NULL;
        is_led = leads && !value;
        if (!value && len > 0 && !is_scheme && !((leads || may_be_name) && is_name(signing, word)))
            return NULL;
        has_placeholder |= value != NULL;
        may_be_name = is_parameter && !names_credential(word);
        text_append(&swapped, value ?: word);
        text_append(&swapped, after);
        at += len + gap;
    }
    return has_placeholder ? TAKE(swapped) : NULL;
}

char *signing_swap(struct signing *signing, const char *value)
{
    const struct lent_secret *before = signing->signer;
    const char *pair = strncasecmp(value, "Basic ", strlen("Basic ")) == 0
                           ? value + strlen("Basic") + strspn(value + strlen("Basic"), " ")
                           : NULL;
    const char *whole = value_for(signing, value);

    if (whole)
        return xstrdup(whole);
    /* Many decoders stop at base64's padding, so after Basic no name may lead a placeholder. */
    bool has_words = !strchr(value, '\t') && !(pair && strpbrk(pair, SEPARATORS));
    char *swapped = has_words ? swap_words(signing, value) : NULL;

    if (!swapped && pair)
        swapped = swap_basic(signing, pair);
    signing->signer = swapped ? signing->signer : before;
    return swapped;
}
