#include "compiler/terms.h"

#include <inttypes.h>

#include "base/paths.h"
#include "protocol/control.h"

/* In a state file of format 2, this and a number stand for the text in a file of that number. */
#define REFERENCE_MARK '\1'

void terms_free(struct terms *terms)
{
    spec_free(&terms->spec);
    policy_free(&terms->given);
    policy_free(&terms->own);
    terms_drop_edits(terms);
    policy_free(&terms->bounds);
    policy_free(&terms->search_bounds);
    *terms = (struct terms){0};
}

/* The number ends in the text's length, so a file that has lost its last entries is not believed.
 */
static int follow_reference(char **text, struct error *error)
{
    uint64_t number = 0;
    size_t len = 0;

    if (!*text || **text != REFERENCE_MARK)
        return 0;
    int err = parse_number(*text + 1, UINT64_MAX, &number);
    AUTO_FREE char *path = xasprintf(PATH_STATE "/%" PRIu64 ".text", number);

    free(TAKE(*text));
    if (err || policy_file_reader(path, CONTROL_MESSAGE_MAX, text, &len) || len != (uint32_t)number)
        return fail(error, -EBADMSG, "a file of its policy is missing, or cut short");
    return 0;
}

static int read_policy(json_object *stored, const char *key, struct policy *policy,
                       struct error *error)
{
    const char *found = json_get_text(stored, key);
    AUTO_FREE char *text = found ? xstrdup(found) : NULL;

    if (!text)
        return fail(error, -EBADMSG, "its \"%s\" is missing or malformed", key);
    policy_free(policy);
    int err = json_get_int(stored, "format", 0) == 2 ? follow_reference(&text, error) : 0;

    return err ?: policy_load(policy, text, error);
}

static int read_addition(struct terms *terms, json_object *item, uint64_t clock_ns,
                         struct error *error)
{
    AUTO_POLICY struct policy entries = {0};
    uint64_t deadline_ns = json_get_id(item, "deadline_ns");
    int err = read_policy(item, "entry", &entries, error);

    if (!err && !deadline_ns && json_object_object_get(item, "deadline_ns"))
        return fail(error, -EBADMSG, "its \"added\" is missing or malformed");
    if (err || (deadline_ns && deadline_ns <= clock_ns + boot_ns()))
        return err;
    for (size_t i = 0; i < entries.count; i++)
        entries.rules[i].deadline_ns = deadline_ns ? deadline_ns - clock_ns : 0;
    policy_add_all(&terms->added[json_get_flag(item, "kept")], &entries);
    return 0;
}

int terms_read_edits(struct terms *terms, json_object *stored, uint64_t clock_ns,
                     struct error *error)
{
    json_object *added = json_get(stored, "added", json_type_array);
    int err = added ? read_policy(stored, "removed", &terms->removed, error)
                    : fail(error, -EBADMSG, "its \"added\" is missing or malformed");

    for (size_t i = 0; !err && i < json_count(added); i++)
        err = read_addition(terms, json_at(added, i), clock_ns, error);
    policy_seal(&terms->added[false]);
    policy_seal(&terms->added[true]);
    return err;
}

int terms_read(struct terms *terms, json_object *stored, struct error *error)
{
    int err = read_policy(stored, "policy", &terms->given, error);

    terms->spec.is_updated = json_object_object_get(stored, "own_policy");
    terms->has_search_bounds = json_object_object_get(stored, "searchable");
    terms->is_kept = json_get_flag(stored, "kept");
    terms->is_within_own = json_get_flag(stored, "cut");
    terms->is_bounded = json_get_flag(stored, "bounded");
    spec_set(&terms->spec.warnings, json_get_text(stored, "doubts"));
    if (!err && terms->spec.is_updated)
        err = read_policy(stored, "own_policy", &terms->own, error);
    if (!err && terms->has_search_bounds)
        err = read_policy(stored, "searchable", &terms->search_bounds, error);
    for (int i = 0; i < 2 && json_get_int(stored, "format", 0) == 2; i++)
        ARRAY_EACH (source, i ? &terms->spec.own_sources : &terms->spec.sources)
            err = err ?: follow_reference(&source->text, error);
    if (err || (err = read_policy(stored, "bounds", &terms->bounds, error)))
        return err;
    return terms_read_edits(terms, stored, 0, error);
}

void json_set_policy(json_object *object, const char *key, const struct policy *policy)
{
    AUTO_FREE char *text = policy_format(policy);

    json_set_text(object, key, text);
}

void terms_write_edits(const struct terms *terms, uint64_t clock_ns, json_object *stored)
{
    json_object *added = json_set(stored, "added", json_new_array());
    char text[RULE_TEXT_SIZE];

    json_set_policy(stored, "removed", &terms->removed);
    for (int is_kept = false; is_kept <= true; is_kept++) {
        for (size_t i = 0; i < terms->added[is_kept].count; i++) {
            const struct rule *rule = &terms->added[is_kept].rules[i];
            json_object *item = json_push(added, json_new());

            json_set_text(item, "entry", rule_format(rule, text));
            if (rule->deadline_ns)
                json_set_id(item, "deadline_ns", rule->deadline_ns + clock_ns);
            if (is_kept)
                json_set_flag(item, "kept", true);
        }
    }
}

json_object *terms_write(const struct terms *terms)
{
    json_object *stored = json_new();

    json_set_policy(stored, "policy", &terms->given);
    json_set_text(stored, "doubts", terms->spec.warnings);
    if (terms->spec.is_updated)
        json_set_policy(stored, "own_policy", &terms->own);
    json_set_flag(stored, "kept", terms->is_kept);
    json_set_flag(stored, "cut", terms->is_within_own);
    terms_write_edits(terms, 0, stored);
    json_set_policy(stored, "bounds", &terms->bounds);
    json_set_flag(stored, "bounded", terms->is_bounded);
    if (terms->has_search_bounds)
        json_set_policy(stored, "searchable", &terms->search_bounds);
    return stored;
}

int terms_give(struct terms *terms, const struct spec *asked, struct error *error)
{
    if (!asked->policy)
        return fail(error, -EINVAL, "the request holds no policy");
    spec_copy(&terms->spec, asked, SPEC_SOURCES);
    spec_set(&terms->spec.warnings, asked->warnings);
    policy_free(&terms->given);
    int err = policy_load(&terms->given, asked->policy, error);

    terms->given.source_bytes = (size_t)asked->policy_bytes;
    return err;
}

static void trade_with_own(struct terms *terms)
{
    struct terms before = *terms;

    terms->given = before.own;
    terms->own = before.given;
    terms->spec.sources = before.spec.own_sources;
    terms->spec.own_sources = before.spec.sources;
    terms->spec.is_updated = !before.spec.is_updated;
}

int terms_update(struct terms *terms, const struct spec *asked, struct error *error)
{
    if (!terms->spec.is_updated)
        trade_with_own(terms);
    terms->is_within_own = terms->is_kept = false;
    return terms_give(terms, asked, error);
}

void terms_drop_edits(struct terms *terms)
{
    policy_free(&terms->removed);
    policy_free(&terms->added[false]);
    policy_free(&terms->added[true]);
}

void terms_reset(struct terms *terms)
{
    if (terms->spec.is_updated) {
        spec_copy(&terms->spec, &(struct spec){0}, SPEC_POLICY);
        policy_free(&terms->given);
        trade_with_own(terms);
    }
    terms->is_within_own = terms->is_kept = false;
    terms_drop_edits(terms);
}
