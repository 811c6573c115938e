#include "daemon/sandbox/changing.h"

#include <sys/param.h>

#include "daemon/children/broker.h"
#include "daemon/children/reattach.h"
#include "daemon/children/resolver.h"
#include "daemon/report/changes.h"
#include "daemon/report/ring.h"
#include "daemon/sandbox/kept.h"

static void end(struct change *change, struct sandbox *sandbox, int err)
{
    daemon_drop_event(&change->waiter);
    change->done(change, sandbox, err);
    revision_end(&change->revision);
}

/* The broker goes first, so that it ends its own streams, and says why. */
static void on_broker_done(int fd UNUSED, short what UNUSED, void *arg)
{
    struct change *change = arg;
    struct sandbox *sandbox = sandbox_by_id(change->revision.id);

    if (!sandbox) {
        end(change, NULL,
            fail(&change->revision.error, -ENXIO,
                 "the change was made, and the sandbox has ended since"));
        return;
    }
    change->swept = aborts_sweep(sandbox, change->revision.rules.ruleset);
    /* Whom the resolver may ask is no part of a ruleset. */
    if (strcmp(sandbox->spec.barred_servers ?: "", change->revision.next.barred_servers ?: "") != 0)
        resolver_add(sandbox);
    end(change, sandbox, 0);
}

static int put_in_force(struct change *change, struct sandbox *sandbox)
{
    struct revision *revision = &change->revision;
    struct rules *rules = &revision->rules;
    const char *own = json_text(revision_result(revision, "own_policy"));

    /* These may have changed while the compiler worked. */
    spec_copy(&revision->next, &sandbox->spec, SPEC_LABELS | SPEC_WEAKNESS | SPEC_LIFELONG);
    if (change->if_unstored == UNSTORED_IS_NO_LOSS) {
        rules_release(&(struct rules){.terms = rules->terms, .lasting = rules->lasting});
        (rules->terms = sandbox->rules.terms)->users++;
        (rules->lasting = sandbox->rules.lasting)->users++;
    }
    ring_drain(); /* under the policy that caused them */
    int err = rules_swap(sandbox, &revision->next, rules, change->if_unstored, &change->unstored,
                         &revision->error);

    if (err)
        return err;
    change_watch_deadline(sandbox);
    if (change->what)
        changes_record(change->author, sandbox, change->what,
                       revision_result(revision, "difference"));
    if (change->what && change->author &&
        kept_store(&sandbox->spec, sandbox->rules.lasting, &change->unkept) == 0)
        change->unkept.text[0] = '\0';
    if (own && reattach_update(sandbox->spec.container_id, own, &change->unrecorded) == 0)
        change->unrecorded.text[0] = '\0';
    return 0;
}

static int ask_to_narrow(struct revision *revision)
{
    json_set_flag(revision->compilation.call.request, "must_narrow", true);
    return 0;
}

static void on_ready(struct revision *revision, int err)
{
    struct change *change = (struct change *)revision;
    struct sandbox *sandbox = sandbox_by_id(revision->id);

    if (err == -EXDEV && change->if_unstored == UNSTORED_HOLDS)
        err = fail(&revision->error, change->storing_err, "%s; nothing was changed",
                   change->unstored.text);
    if (!err && !sandbox)
        err = fail(&revision->error, -ENXIO, "the sandbox has ended");
    if (err || !sandbox || revision->only_tries) {
        end(change, NULL, err);
        return;
    }
    change->unstored.text[0] = '\0';
    err = put_in_force(change, sandbox);
    /* A full disk must not stop a lockdown. Whether this is one is asked only now. */
    if (err && change->unstored.text[0] && change->if_unstored == UNSTORED_FAILS) {
        change->storing_err = err;
        change->if_unstored = UNSTORED_HOLDS;
        revision->add_to_call = ask_to_narrow;
        revision_retry(revision);
        return;
    }
    change->waiter = must(evtimer_new(postern.loop, on_broker_done, change));
    if (err)
        end(change, NULL, err);
    else if (!broker_await(sandbox, change->waiter))
        on_broker_done(-1, 0, change);
}

void change_start(const struct change *how)
{
    struct change *change = memcpy(xcalloc(1, sizeof(*how)), how, sizeof(*how));

    change->revision.on_ready = on_ready;
    revision_start(&change->revision);
}

/* ---- Deadlines. The kernel stops new connections at one by itself. This ends the open ones. ----
 */

static void on_deadline(int fd, short what, void *arg);

static void on_expired(struct change *change, struct sandbox *in_force, int err)
{
    struct sandbox *sandbox = sandbox_by_id(change->revision.id);

    if (in_force)
        resolver_set_policy(in_force, NULL, NULL);
    if (!err || !sandbox)
        return;
    say("%s: cannot end a timed entry's connections yet: %s", sandbox->spec.name,
        change->revision.error.text);
    daemon_after(&sandbox->deadline_timer, NS_PER_S, on_deadline, sandbox);
}

static void on_deadline(int fd UNUSED, short what UNUSED, void *arg)
{
    struct sandbox *sandbox = arg;
    uint64_t deadline_ns = sandbox->rules.ruleset->compiled->first_deadline_ns;

    if (!deadline_ns || deadline_ns > boot_ns())
        change_watch_deadline(sandbox);
    else
        change_start(&(struct change){.revision = {.id = sandbox->config.id, .op = "refresh"},
                                      .what = "expire",
                                      .done = on_expired,
                                      .if_unstored = UNSTORED_IS_NO_LOSS});
}

/* A second at a time, since the loop's clock stands still while the host is suspended. */
void change_watch_deadline(struct sandbox *sandbox)
{
    uint64_t deadline_ns = sandbox->rules.ruleset->compiled->first_deadline_ns, now = boot_ns();

    if (deadline_ns)
        daemon_after(&sandbox->deadline_timer,
                     deadline_ns > now ? MIN(deadline_ns - now, NS_PER_S) : 0, on_deadline,
                     sandbox);
    else
        daemon_drop_event(&sandbox->deadline_timer);
}
