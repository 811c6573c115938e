/*
 * Lines of NAME:VALUE, after one that is the query. A secret goes only into a credential header,
 * for a placeholder that may be used here, and no credential header passes as it came.
 */
#include <assert.h>
#include <openssl/evp.h>

#include "broker/credentials.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool is_credential(const char *name)
{
    static const char *const names[] = {"authorization",  "x-api-key",     "api-key",
                                        "x-goog-api-key", "private-token", "x-own"};

    for (size_t i = 0; i < COUNT(names); i++)
        if (field_is_called(name, names[i]))
            return true;
    return false;
}

static bool holds(const char *value, const char *word)
{
    AUTO_FREE char *decoded = xcalloc(strlen(value) + 1, 1);

    if (strncasecmp(value, "Basic ", 6) == 0)
        EVP_DecodeBlock((uint8_t *)decoded, (const uint8_t *)value + 6, (int)strlen(value + 6));
    return strstr(value, word) || strstr(decoded, word);
}

static void check(const char *name, const char *value, const struct field *field)
{
    assert(!field_is_called(name, "cookie") || !field_is_sent(field));
    if (!field->swapped) {
        assert(!is_credential(name) || strlen(value) <= strlen("Bearer") ||
               strncasecmp(value, "Basic ", 6) == 0);
        return;
    }
    assert(is_credential(name) && holds(value, "place-1") && holds(field->swapped, "value-1"));
    assert(!strpbrk(field->swapped, "\r\n"));
    assert(!holds(field->swapped, "value-2") || holds(value, "value-2"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct lent_secret secrets[] = {
        {.placeholder = "place-1", .value = "value-1", .header = "X-Own"},
        {.placeholder = "place-2", .value = "value-2"}};
    AUTO_FREE char *text = must(strndup((const char *)data, size));
    char *rest = text, *query = strsep(&rest, "\n");
    AUTO(head_clear) struct head head = {0};

    broker.secrets.at = secrets;
    broker.secrets.count = COUNT(secrets);
    for (char *value; (value = strsep(&rest, "\n"));) {
        const char *name = strsep(&value, ":");

        if (!value || !head_add(&head, name, strlen(name), value, strlen(value)))
            return 0;
    }
    if (credentials_swap(&head, query, (bool[]){true, false}))
        return 0;
    assert(!strstr(query, "&key=") && !strstr(query, "&access_token="));
    ARRAY_EACH (field, &head.fields)
        check(field_name(&head, field), field_value(&head, field), field);
    return 0;
}
