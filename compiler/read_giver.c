/*
 * An engine merges the operator's variables with the image's and a linked container's. They are
 * told apart here, by what the engine has stored.
 */
#include <json-c/json_visit.h>

#include "base/array.h"
#include "compiler/read_image.h"
#include "compiler/read_operations.h"
#include "protocol/image_link.h"

struct givers {
    json_object *known;    /* givers, by their texts without what an engine may change in them */
    json_object *linked;   /* the names of variables, as keys */
    struct texts imported; /* the names that the image asks Podman for; one may end in '*' */
};

static void givers_free(struct givers *givers)
{
    json_object_put(givers->known);
    json_object_put(givers->linked);
    texts_free(&givers->imported);
}

/* Engines trim white space, and mend bytes that are no UTF-8. Neither may make a text look new. */
static char *essence_of(const char *text)
{
    char *essence = xstrdup(text ?: ""), *end = essence;

    for (const char *c = essence; *c; c++)
        if (*c > ' ' && *c <= '~')
            *end++ = *c;
    *end = '\0';
    return essence;
}

static char *name_of(const char *variable)
{
    char *name = essence_of(variable);

    *strchrnul(name, '=') = '\0';
    return name;
}

static void note(struct givers *givers, const char *text, enum giver giver)
{
    AUTO_FREE char *essence = essence_of(text);

    json_set_int(givers->known, essence, giver);
}

static enum giver noted(const struct givers *givers, const char *text)
{
    AUTO_FREE char *essence = essence_of(text);

    return (enum giver)json_get_int(givers->known, essence, GIVER_OPERATOR);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): json-c sets the signature */
static int note_images(json_object *value, int flags, json_object *parent, const char *key,
                       size_t *index, void *givers)
{
    (void)flags, (void)parent, (void)key, (void)index;
    if (json_object_is_type(value, json_type_string))
        note(givers, json_object_get_string(value), GIVER_IMAGE);
    AUTO_FREE char *joined = NULL;

    /* Podman joins the words that follow a health check's "CMD-SHELL". */
    for (size_t i = 1; i < json_count(value); i++)
        text_append(&joined, json_object_get_string(json_at(value, i)) ?: "");
    if (joined)
        note(givers, joined, GIVER_IMAGE);
    return JSON_C_VISIT_RETURN_CONTINUE;
}

/* How many variables at the front of the list cannot be from the image, whose own follow in order.
 */
static size_t count_in_front(const struct givers *givers, json_object *variables,
                             json_object *of_image)
{
    size_t count = json_count(variables), left = json_count(of_image);

    for (; count > 0; count--) {
        const char *text = json_object_get_string(json_at(variables, count - 1));
        AUTO_FREE char *essence = essence_of(text);
        bool is_found = noted(givers, text) != GIVER_IMAGE;

        while (!is_found && left > 0) {
            AUTO_FREE char *other = essence_of(json_object_get_string(json_at(of_image, --left)));

            is_found = strcmp(essence, other) == 0;
        }
        if (!is_found)
            break;
    }
    return count;
}

/* The operator may give the very value that the image has, and then only its place tells. */
static void note_operators(struct givers *givers, json_object *variables, json_object *configs)
{
    size_t count = json_count(variables);

    for (size_t i = 0; i < json_count(configs); i++) {
        size_t in_front = count_in_front(givers, variables, image_variables(json_at(configs, i)));

        count = in_front < count ? in_front : count;
    }
    for (size_t i = 0; i < count; i++)
        note(givers, json_object_get_string(json_at(variables, i)), GIVER_OPERATOR);
}

/* The engine adds a link's variables at each start, and does not store them. */
static void note_linked(struct givers *givers, json_object *variables, json_object *all)
{
    for (size_t i = 0; i < json_count(all); i++) {
        AUTO_FREE char *name = name_of(json_object_get_string(json_at(all, i)));

        json_set_flag(givers->linked, name, true);
    }
    for (size_t i = 0; i < json_count(variables); i++) {
        AUTO_FREE char *name = name_of(json_object_get_string(json_at(variables, i)));

        json_object_object_del(givers->linked, name);
    }
}

/*
 * For a name without a value, Podman takes the value from its caller's environment. It takes HOME
 * from the image's /etc/passwd.
 */
static void note_imported(struct givers *givers, json_object *config)
{
    json_object *variables = image_variables(config);

    ARRAY_ADD(&givers->imported, xstrdup("HOME"));
    for (size_t i = 0; i < json_count(variables); i++) {
        const char *text = json_object_get_string(json_at(variables, i));

        if (text && !strchr(text, '='))
            ARRAY_ADD(&givers->imported, essence_of(text));
    }
}

static enum giver giver_of(const struct givers *givers, const char *text)
{
    AUTO_FREE char *name = name_of(text);

    ARRAY_EACH (wanted, &givers->imported)
        if (strncmp(name, *wanted, strlen(*wanted) + (text_ends_with(*wanted, "*") ? -1 : 1)) == 0)
            return GIVER_IMAGE;
    return json_get_flag(givers->linked, name) ? GIVER_LINK : noted(givers, text);
}

int read_giver(struct task *task, struct error *error UNUSED)
{
    AUTO(givers_free) struct givers givers = {.known = json_new(), .linked = json_new()};
    AUTO_JSON json_object *configs = image_read_json(json_get_text(task->request, "copy"));
    json_object *variables = json_get(task->request, "variables", json_type_array);

    if (!configs && (configs = image_configs(task->request)))
        json_set_text(task->result, "copy", json_line(configs));
    if (!configs) {
        json_set_int(task->result, "giver", GIVER_UNKNOWN);
        return 0;
    }
    json_c_visit(configs, 0, note_images, &givers);
    for (size_t i = 0; !variables && i < json_count(configs); i++)
        note_imported(&givers, json_at(configs, i));
    if (variables) {
        note_operators(&givers, variables, configs);
        note_linked(&givers, variables, json_get(task->request, "environment", json_type_array));
    }
    json_set_int(task->result, "giver", giver_of(&givers, json_get_text(task->request, "text")));
    return 0;
}
