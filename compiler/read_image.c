#include "compiler/read_image.h"

#include <strings.h>

#include "base/array.h"
#include "compiler/read_operations.h"
#include "protocol/image_link.h"

#define BLOBS_MAX 256

json_object *image_read_json(const char *path)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;

    return !path || task_read_file(path, IMAGE_FILE_MAX, &text, &len) ? NULL
                                                                      : json_parse(text, len);
}

/* -EBADMSG if it is no JSON, or has a key twice. */
static int read_strictly(const char *path, json_object **object)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    int err = path ? task_read_file(path, IMAGE_FILE_MAX, &text, &len) : -EINVAL;
    AUTO_JSON json_object *parsed = err ? NULL : json_parse(text, len);

    if (!parsed || json_has_key_twice(text, parsed))
        return err ?: -EBADMSG;
    *object = TAKE(parsed);
    return 0;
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

static bool add_config(json_object *configs, json_object *image)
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
               ? xasprintf("%s%.*s/%s", blobs, (int)len, digest, digest + len + 1)
               : NULL;
}

static json_object *read_blob(const char *blobs, const char *digest, bool *is_plain)
{
    AUTO_FREE char *path = blob_path(blobs, digest);
    json_object *blob = NULL;
    int err = read_strictly(path, &blob);

    /* An index also names the platforms that were never pulled. */
    *is_plain &= !err || err == -ENOENT;
    return blob;
}

static bool add_blobs(json_object *configs, const char *blobs, const char *digest)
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

        is_plain &= !image || add_config(configs, image);
    }
    return is_plain && json_count(configs) > 0;
}

json_object *image_configs(json_object *request)
{
    const char *blobs = json_get_text(request, "directory");
    AUTO_JSON json_object *configs = json_new_array();
    AUTO_JSON json_object *image = NULL;
    bool is_read = json_get_flag(request, "is_imageless");

    if (blobs)
        is_read = add_blobs(configs, blobs, json_get_text(request, "digest") ?: "");
    else if (read_strictly(json_get_text(request, "image"), &image) == 0)
        is_read = add_config(configs, image);
    return is_read ? TAKE(configs) : NULL;
}

int read_labels(struct task *task, struct error *error UNUSED)
{
    AUTO_JSON json_object *image = image_read_json(json_get_text(task->request, "image"));
    json_object *config = json_get(image, "config", json_type_object);
    json_object *merged = json_get(task->request, "labels", json_type_object);

    if (!config || !merged)
        return 0;
    json_object *shared = json_set(task->result, "Labels", json_new());

    json_object_object_foreach (merged, key, value) {
        const char *images = json_get_text(json_get(config, "Labels", json_type_object), key);

        if (images && json_is_text(value, images))
            json_set_text(shared, key, images);
    }
    return 0;
}
