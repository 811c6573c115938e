#include "inspector/giver.h"

#include "inspector/asking.h"
#include "protocol/compiler_ask.h"

static json_object *make_request(const struct origin *origin, const char *text)
{
    const struct adapter *engine = origin->engine;
    json_object *request = compiler_request("read-giver");
    json_object *process = json_get(origin->config, "process", json_type_object);
    AUTO_FREE char *store = adapter_store_of(origin->directory);
    AUTO_FREE char *copy = xasprintf(STORED_IMAGE_COPY, origin->directory);

    json_set_text(request, "text", text);
    json_set_text(request, "copy", copy);
    origin_name_image(origin, engine, request);
    json_push_text(json_get(request, "files", json_type_array), copy);
    if (engine->stored_config) {
        AUTO_JSON json_object *stored = engine->stored_config(store, origin->id);

        json_set(request, "variables",
                 json_object_get(json_get(stored, "Env", json_type_array)) ?: json_new_array());
        json_set(request, "environment",
                 json_object_get(json_get(process, "env", json_type_array)));
    }
    return request;
}

int giver_of(const struct origin *origin, const struct spec *spec, const char *text,
             struct error *error)
{
    /* The second is Podman's, if its record was not found. */
    bool has_image =
        origin->engine || (!spec->kind->is_of_pod && text_ends_with(origin->bundle, "/userdata"));

    if (!origin->engine || !origin->directory)
        return has_image ? GIVER_UNKNOWN : GIVER_OPERATOR;
    AUTO_JSON json_object *request = make_request(origin, text);
    AUTO_JSON json_object *result = NULL;
    int err = compiler_ask(request, &result, error);
    int64_t giver = json_get_int(result, "giver", -1);

    if (err || giver < 0 || giver > GIVER_UNKNOWN)
        return err ?: fail(error, -EBADMSG, COMPILER_MALFORMED);
    if (json_get_text(result, "copy")) {
        json_object *question = question_new("keep-image");

        json_set_text(question, "text", json_get_text(result, "copy"));
        json_object_put(ask_root(question));
    }
    return (int)giver;
}
