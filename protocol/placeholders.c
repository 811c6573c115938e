/* Lending secrets: putting placeholders in the place of their handles. */
#include "protocol/secrets.h"

#define USUAL_PREFIX "postern_placeholder_"

const char *secret_lend(const struct secret *secret, struct spec *spec, struct error *error)
{
    char digest[SHA256_DIGEST_STRING_LENGTH];
    AUTO_FREE char *placeholder =
        xasprintf("%s%s", secret->prefix ?: USUAL_PREFIX, secret_digest_for(secret, spec, digest));

    ARRAY_EACH (loan, &spec->loans)
        if (secret_is_lent(secret, loan, spec))
            return loan->placeholder;
    if (spec->loans.count >= LOANS_MAX) {
        fail(error, 0, "a sandbox can be lent %d secrets", LOANS_MAX);
        return NULL;
    }
    loans_add(&spec->loans,
              &(struct loan){secret->name, placeholder, secret->hosts, secret->header});
    return spec->loans.at[spec->loans.count - 1].placeholder;
}

static const char *lend_by_handle(const char *handle, const struct secrets *all, struct spec *spec,
                                  struct error *error)
{
    AUTO_FREE char *alone = must(strndup(handle, HANDLE_LEN));

    /* An engine gives each `exec` the container's variables, also once that secret is removed. */
    ARRAY_EACH (loan, &spec->loans)
        if (secret_is_lent(&(struct secret){.handle = alone}, loan, spec))
            return loan->placeholder;
    ARRAY_EACH (secret, all)
        if (strncmp(secret->handle, handle, HANDLE_LEN) == 0)
            return secret_lend(secret, spec, error);
    fail(error, 0,
         "it was given a handle that no secret of this host has; `postern secret add` prints one");
    return NULL;
}

int secrets_lend_all(const char *text, struct spec *spec, char **replaced, struct error *error)
{
    AUTO(secrets_free) struct secrets all = {0};
    AUTO_FREE char *result = NULL;
    int err = handle_find(text) ? secrets_read_all(&all, error) : 0;

    for (const char *handle; !err && (handle = handle_find(text)); text = handle + HANDLE_LEN) {
        const char *placeholder = lend_by_handle(handle, &all, spec, error);
        AUTO_FREE char *before = must(strndup(text, (size_t)(handle - text)));

        if (!placeholder)
            return -ENOKEY;
        text_append(&result, before);
        text_append(&result, placeholder);
    }
    if (result)
        text_append(&result, text);
    *replaced = TAKE(result);
    return err;
}
