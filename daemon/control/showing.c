#include "daemon/control/showing.h"

#include <sys/mman.h>

#include "base/file.h"
#include "daemon/apart.h"
#include "daemon/report/describe.h"
#include "daemon/sandbox/compiling.h"
#include "daemon/sandbox/meters.h"
#include "daemon/sandbox/revisions.h"
#include "loader/maps.h"

#define GRANTS_LISTED_AT_ONCE 8192 /* on the host, since all of them are gone through */

struct showing {
    struct revision revision;
    uint64_t ruleset_id;
    int grants; /* the input of that name, or -1 */
    int err;
};

static void list_grant(const void *raw_key, const void *value, void *arg)
{
    const struct showing *showing = arg;
    const struct grant_key *key = raw_key;
    const struct grant_slot *slots = ((const struct grant *)value)->slots;
    bool is_from_hosts = key->owner & OWNER_RULESET;
    uint64_t owner = is_from_hosts ? showing->ruleset_id : showing->revision.id;
    uint64_t page = (key->owner ^ owner) >> GRANT_PAGE_SHIFT;
    struct {
        struct listed_grant head;
        char chain[CHAIN_SIZE];
    } listed;

    if (page >= GRANT_PAGES || key->owner != grant_page_owner(owner, page))
        return;
    for (const struct grant_slot *slot = slots; slot < slots + GRANT_SLOTS && slot->name_id;
         slot++) {
        listed.head = (struct listed_grant){key->addr, slot->expires_s, is_from_hosts};
        if (kernel_read_chain(&postern.kernel, owner, slot->name_id, listed.chain))
            file_write_fd(showing->grants, &listed, sizeof(listed.head) + strlen(listed.chain) + 1);
    }
}

static int list_grants(void *showing)
{
    return kernel_each_entry(postern.kernel.grants, sizeof(struct grant_key), sizeof(struct grant),
                             list_grant, showing);
}

static void on_listed(void *arg, int err)
{
    struct showing *showing = arg;

    showing->err = err;
    revision_start(&showing->revision);
}

/* A damaged sandbox may have no kind. */
static int amend(struct revision *revision)
{
    revision->next.kind = revision->next.kind ?: &kinds[KIND_CGROUP];
    return 0;
}

static int add_to_call(struct revision *revision)
{
    struct showing *showing = (struct showing *)revision;
    struct compilation *compilation = &revision->compilation;
    const struct sandbox *sandbox = sandbox_by_id(revision->id);

    json_object_put(revision->client->reply);
    revision->client->reply =
        describe_in_full(sandbox, json_get_flag(revision->client->request, "with_spec"));
    json_set(compilation->call.request, "used", meters_describe(sandbox));
    json_set_flag(compilation->call.request, "has_broker", sandbox->broker);
    if (showing->grants < 0 && !showing->err)
        return 0;
    return compiling_add_input(&compilation->call, &compilation->inputs, "grants",
                               showing->err ?: take_fd(&showing->grants), &revision->error);
}

static void on_ready(struct revision *revision, int err)
{
    struct message_fds *outputs = &revision->compilation.call.outputs;

    if (err)
        client_fail(revision->client, err, &revision->error);
    else if (outputs->count > 0)
        revision->client->reply_file = take_fd(&outputs->fd[0]);
    close_at(&((struct showing *)revision)->grants);
    client_reply(revision->client);
    revision_end(revision);
}

int showing_show(struct client *client, struct error *error)
{
    struct sandbox *sandbox = NULL;
    int err = sandbox_named(client->asked.name, &sandbox, error);

    if (err)
        return err;
    struct showing *showing = xcalloc(1, sizeof(*showing));

    *showing = (struct showing){.revision = {.id = sandbox->config.id,
                                             .op = "show",
                                             .client = client,
                                             .only_tries = true,
                                             .amend = amend,
                                             .add_to_call = add_to_call,
                                             .on_ready = on_ready},
                                .ruleset_id = sandbox->config.ruleset,
                                .grants = -1};
    if (json_get_flag(client->request, "without_grants"))
        on_listed(showing, 0);
    else if ((showing->grants = memfd_create("postern", MFD_CLOEXEC)) < 0)
        on_listed(showing, -errno);
    else
        apart_run(postern.counters->total.grants > GRANTS_LISTED_AT_ONCE, list_grants, on_listed,
                  showing);
    return REPLIES_LATER;
}
