#include "protocol/labels.h"

#include "protocol/secrets.h"

void labels_free(struct labels *labels)
{
    ARRAY_EACH (label, labels) {
        free(label->key);
        free(label->value);
    }
    free(labels->at);
    *labels = (struct labels){0};
}

/* Escaped, since they end up in terminals and in other programs' logs. */
static void add(struct labels *labels, const char *key, size_t key_len, const char *value,
                bool is_own)
{
    ARRAY_ADD(labels,
              (struct label){text_escape(key, key_len), text_escape(value, strlen(value)), is_own});
}

int labels_parse(struct labels *labels, const char *text, struct error *error)
{
    const char *equals = strchr(text, '=');
    AUTO_FREE char *shown = text_show(text, strnlen(text, LABEL_BYTES_MAX));

    if (!equals || equals == text)
        return fail(error, -EINVAL, "--label '%s': write KEY=VALUE", shown);
    if (strlen(text) > LABEL_BYTES_MAX || labels->count == LABELS_MAX)
        return fail(error, -EINVAL, "--label '%s': a sandbox has up to %d labels, of %d bytes each",
                    shown, LABELS_MAX, LABEL_BYTES_MAX);
    add(labels, text, (size_t)(equals - text), equals + 1, true);
    return 0;
}

static void add_some(struct labels *labels, json_object *merged, json_object *of_image, bool is_own,
                     size_t room)
{
    json_object_object_foreach (merged, key, json) {
        const char *value = json_text(json), *images = json_get_text(of_image, key);
        size_t size = value ? strlen(key) + 1 + strlen(value) : SIZE_MAX;

        /* A label goes into every event, and a handle must be in none. */
        if (size > LABEL_BYTES_MAX || handle_find(value) || size > room ||
            labels->count == LABELS_MAX || is_own == (images && strcmp(images, value) == 0))
            continue;
        add(labels, key, strlen(key), value, is_own);
        room -= size;
    }
}

void labels_sort_out(struct labels *labels, json_object *merged, json_object *of_image)
{
    labels_free(labels);
    if (!json_object_is_type(merged, json_type_object))
        return;
    add_some(labels, merged, of_image, true, SIZE_MAX);
    add_some(labels, merged, of_image, false, IMAGE_LABELS_BYTES_MAX);
}

bool labels_match(const struct labels *wanted, json_object *object)
{
    ARRAY_EACH (label, wanted) {
        const char *value = json_get_text(object, label->key);

        if (!value || strcmp(value, label->value) != 0)
            return false;
    }
    return true;
}
