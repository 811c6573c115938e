#include "compiler/subject.h"

#include "policies/packed.h"
#include "protocol/compiler_link.h"

void subject_free(struct subject *subject)
{
    json_object_put(subject->client);
    spec_free(&subject->asked);
    json_object_put(subject->stored);
    terms_free(&subject->terms);
    policy_free(&subject->in_force);
    settings_free(&subject->settings);
}

/* Past the last input if there is none. */
static size_t index_of(const struct task *task, const char *name)
{
    json_object *names = json_get(task->request, "inputs", json_type_array);
    size_t index = 0;

    while (index < task->inputs.count && !json_is_text(json_at(names, index), name))
        index++;
    return index;
}

int subject_read_input(const struct task *task, const char *name, char **text, size_t *len)
{
    size_t index = index_of(task, name);

    return index < task->inputs.count ? task_read_input(task, index, COMPILER_FILE_MAX, text, len)
                                      : -ENOENT;
}

static int read_json(const struct task *task, const char *name, json_object **object)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    int err = subject_read_input(task, name, &text, &len);

    if (err)
        return err == -ENOENT ? 0 : err;
    *object = json_parse(text, len);
    return json_object_is_type(*object, json_type_object) ? 0 : -EBADMSG;
}

int subject_read_terms(const struct subject *subject, struct terms *terms, struct error *error)
{
    json_object *facts = json_get(subject->task->request, "facts", json_type_object);

    terms_free(terms);
    if (spec_read(&terms->spec, SPEC_FACTS, facts, error) ||
        (subject->stored && terms_read(terms, subject->stored, error)))
        return fail(error, -EBADMSG, "its stored policy is damaged: %s", error->text);
    return 0;
}

int subject_read(struct subject *subject, struct task *task, struct error *error)
{
    size_t ruleset = index_of(task, "ruleset");
    int err = read_json(task, "terms", &subject->stored);

    subject->task = task;
    if (!err && ruleset < task->inputs.count)
        err = policy_read_compiled(&subject->in_force, task->inputs.fd[ruleset]);
    if (err)
        return fail_errno(error, err, "its stored policy is damaged");
    if ((err = read_json(task, "request", &subject->client)))
        return fail_errno(error, err, "cannot read the request");
    if (spec_read(&subject->asked, SPEC_REQUEST, subject->client, error))
        return fail(error, -EPROTO, "the daemon cannot read this request: %s", error->text);
    if ((err = subject_read_terms(subject, &subject->terms, error)))
        return err;
    settings_take(&subject->settings, task->request, &subject->terms.spec);
    return 0;
}
