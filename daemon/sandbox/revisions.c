#include "daemon/sandbox/revisions.h"

#include "daemon/apart.h"
#include "daemon/registry.h"
#include "daemon/sandbox/compiling.h"

/* Each has a process and some descriptors. Clients have their own limit, and never wait for this.
 */
#define AT_ONCE_MAX 32

static TAILQ_HEAD(, revision) running = TAILQ_HEAD_INITIALIZER(running),
                              waiting = TAILQ_HEAD_INITIALIZER(waiting);
static size_t running_count;
static struct event *timer;

static int write_rules(void *arg)
{
    const struct rules *rules = arg;

    return rules->ruleset->is_written ? 0 : ruleset_write(&postern.kernel, rules->ruleset);
}

/* Whoever stores the state finds out if the files cannot be stored, and knows what follows. */
static int prepare(void *arg)
{
    struct revision *revision = arg;
    int err = write_rules(&revision->rules);

    if (!err)
        (void)rules_store(&revision->rules);
    return err;
}

static void on_prepared(void *arg, int err)
{
    struct revision *revision = arg;

    if (err)
        fail_errno(&revision->error, err, "cannot write the rules to the kernel");
    else
        revision->rules.ruleset->is_written = true;
    revision->on_ready(revision, err);
}

static void on_compiled(void *arg, int err)
{
    struct revision *revision = arg;
    const struct sandbox *sandbox = sandbox_by_id(revision->id);

    message_fds_close(&revision->compilation.inputs);
    if (!err && !revision->only_tries)
        err = compiling_take(&revision->compilation.call, &revision->next, &revision->more_sources,
                             &revision->rules, &revision->error)
                  ?: rulesets_reserve(revision->rules.ruleset,
                                      sandbox ? sandbox->rules.ruleset : NULL, &revision->error);
    if (err || revision->only_tries)
        revision->on_ready(revision, err);
    else
        apart_run(rules_are_long(&revision->rules), prepare, on_prepared, revision);
}

static int describe(struct revision *revision)
{
    struct compilation *compilation = &revision->compilation;
    struct client *client = revision->client;
    const struct sandbox *sandbox = revision->is_for_new ? NULL : sandbox_by_id(revision->id);
    struct error *error = &revision->error;

    if (!revision->is_for_new && !sandbox)
        return fail(error, -ENXIO, "the sandbox has ended");
    spec_copy(&revision->next, sandbox ? &sandbox->spec : &client->asked,
              sandbox ? SPEC_STATE : SPEC_REQUEST);
    spec_copy(&revision->next, &(struct spec){0}, SPEC_TEXTS);
    if (client)
        sources_add_files(&revision->more_sources, &client->asked.sources);
    int err = revision->amend ? revision->amend(revision) : 0;

    if (err)
        return err;
    compilation->call = compiling_begin(revision->op, &revision->next);
    json_set_flag(compilation->call.request, "only_tries", revision->only_tries);
    if (client)
        err = compiling_add_input(&compilation->call, &compilation->inputs, "request",
                                  client_open_request(client), error);
    if (!err && sandbox && !sandbox->damage)
        err = compiling_add_rules(&compilation->call, &compilation->inputs, &sandbox->rules, error);
    return err || !revision->add_to_call ? err : revision->add_to_call(revision);
}

static void clear(struct revision *revision)
{
    compiler_call_free(&revision->compilation.call);
    message_fds_close(&revision->compilation.inputs);
    rules_release(&revision->rules);
    spec_free(&revision->next);
    spec_free(&(struct spec){.sources = revision->more_sources});
    revision->more_sources = (struct sources){0};
}

static void begin(struct revision *revision)
{
    revision->compilation = (struct compilation){
        .call.link = -1, .error = &revision->error, .done = on_compiled, .arg = revision};
    int err = describe(revision);

    if (err)
        revision->on_ready(revision, err);
    else
        compilation_start(&revision->compilation);
}

void revision_retry(struct revision *revision)
{
    clear(revision);
    begin(revision);
}

static bool may_begin(const struct revision *revision)
{
    const struct revision *other;

    if (!revision->client && running_count >= AT_ONCE_MAX)
        return false;
    TAILQ_FOREACH (other, &running, link)
        if (other->id && other->id == revision->id)
            return false;
    return true;
}

/* One at a time, so that a thousand deadlines which pass together hold up nobody. */
static void begin_next(int fd UNUSED, short what UNUSED, void *arg UNUSED)
{
    struct revision *revision;

    TAILQ_FOREACH (revision, &waiting, link)
        if (may_begin(revision))
            break;
    if (!revision)
        return;
    TAILQ_REMOVE(&waiting, revision, link);
    TAILQ_INSERT_TAIL(&running, revision, link);
    running_count++;
    if (!TAILQ_EMPTY(&waiting))
        daemon_after(&timer, 0, begin_next, NULL);
    begin(revision);
}

void revision_start(struct revision *revision)
{
    TAILQ_INSERT_TAIL(&waiting, revision, link);
    daemon_after(&timer, 0, begin_next, NULL);
}

void revision_end(struct revision *revision)
{
    TAILQ_REMOVE(&running, revision, link);
    running_count--;
    clear(revision);
    free(revision);
    if (!TAILQ_EMPTY(&waiting))
        daemon_after(&timer, 0, begin_next, NULL);
}

bool revision_runs_for(const char *container_id)
{
    const struct revision *revision;

    TAILQ_FOREACH (revision, &running, link)
        if (text_equals(revision->next.container_id, container_id))
            return true;
    return false;
}

void revision_withdraw(const char *container_id)
{
    struct revision *revision;

    TAILQ_FOREACH (revision, &running, link)
        revision->is_withdrawn |= text_equals(revision->next.container_id, container_id);
}
