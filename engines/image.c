#include "engines/image.h"

#include <strings.h>

#include "base/file.h"
#include "engines/adapter.h"

#define BLOBS_MAX 256

json_object *image_read_file(const char *path)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;

    if (file_read(path, ENGINE_FILE_MAX, &text, &len))
        return NULL;
    AUTO_JSON json_object *parsed = json_parse(text, len);

    return parsed && !json_has_key_twice(text, parsed) ? TAKE(parsed) : NULL;
}

/* Go also takes two letters beyond ASCII for 's' and 'k', so such a key could be any. */
static json_object *member(json_object *object, const char *name, bool *is_plain)
{
    json_object *found = NULL;
    size_t count = 0;

    if (!json_object_is_type(object, json_type_object))
        return NULL;
    json_object_object_foreach (object, key, value) {
        for (const char *c = key; *c; c++)
            *is_plain &= !(*c & 0x80);
        if (strcasecmp(key, name) == 0 && count++ == 0)
            found = value;
    }
    *is_plain &= count <= 1;
    return found;
}

bool image_add_config(json_object *configs, json_object *image)
{
    bool is_plain = image != NULL;
    json_object *config = member(image, "config", &is_plain);

    member(config, "Env", &is_plain);
    json_push(configs, json_object_get(config) ?: json_new());
    return is_plain;
}

json_object *image_variables(json_object *config)
{
    return member(config, "Env", &(bool){true});
}

static void add_digest(struct texts *digests, json_object *descriptor, bool *is_plain)
{
    const char *digest = json_text(member(descriptor, "digest", is_plain));

    *is_plain &= digest && digests->count < BLOBS_MAX;
    if (*is_plain)
        ARRAY_ADD(digests, xstrdup(digest));
}

/* The path of ALGORITHM:HEX, or NULL. */
static char *blob_path(const char *blobs, const char *digest)
{
    size_t len = strcspn(digest, ":");

    return digest[len] && !strpbrk(digest, "/.")
               ? xasprintf("%s/%.*s/%s", blobs, (int)len, digest, digest + len + 1)
               : NULL;
}

static json_object *read_blob(const char *blobs, const char *digest, bool *is_plain)
{
    AUTO_FREE char *path = blob_path(blobs, digest);
    json_object *blob = path ? image_read_file(path) : NULL;

    /* An index also names the platforms that were never pulled. */
    *is_plain &= blob || (path && access(path, F_OK) < 0 && errno == ENOENT);
    return blob;
}

bool image_add_blobs(json_object *configs, const char *blobs, const char *digest)
{
    AUTO(texts_free) struct texts manifests = {0};
    AUTO(texts_free) struct texts images = {0};
    bool is_plain = true;

    ARRAY_ADD(&manifests, xstrdup(digest));
    for (size_t i = 0; is_plain && i < manifests.count; i++) {
        AUTO_JSON json_object *blob = read_blob(blobs, manifests.at[i], &is_plain);
        json_object *children = member(blob, "manifests", &is_plain);
        json_object *config = member(blob, "config", &is_plain);

        for (size_t k = 0; k < json_count(children); k++)
            add_digest(&manifests, json_at(children, k), &is_plain);
        if (config)
            add_digest(&images, config, &is_plain);
        /* The first schema keeps its configuration elsewhere. */
        is_plain &= !blob || children || config;
    }
    ARRAY_EACH (each, &images) {
        AUTO_JSON json_object *image = read_blob(blobs, *each, &is_plain);

        is_plain &= !image || image_add_config(configs, image);
    }
    return is_plain && json_count(configs) > 0;
}
