/*
 * Seeded sequences of edits and restarts, held against a plain model of docs/operating.md. After
 * each request the harness also checks what a restart of the daemon would find.
 *
 * No two targets overlap, so in the model a policy is two sets of them: the allowed and the denied.
 */
#include "loader/matching.h"

#include "tests/unit/daemon/asking.h"

static const struct target {
    const char *entry, *name, *address;
} targets[] = {
    {"a.test", "a.test", NULL},
    {"b.test:443", "b.test", NULL},
    {"*.c.test", "x.c.test", NULL},
    {".d.test:400-500", "d.test", NULL},
    {"eu*.e.test", "eu1.e.test", NULL},
    {"192.0.2.1", NULL, "192.0.2.1"},
    {"198.51.100.0/24:443/tcp", NULL, "198.51.100.7"},
    {"[2001:db8::/48]:443", NULL, "2001:db8::1"},
    {"*", "other.test", NULL},
};

#define STAR (1U << 8)
#define EVERY (2 * STAR - 1)
#define BY_DEFAULT (1U << 0)
#define DENIED_BY_DEFAULT (1U << 5)
#define ABOVE_CEILING (1U << 2 | STAR)

struct sets {
    unsigned allowed, denied;
};

static struct model {
    struct sets own, update, removed, added;
    unsigned kept; /* allowed with --keep */
    bool is_updated, is_kept, is_within_own;
    bool has_bounds; /* the host has defaults and a ceiling */
} model;

static struct sets minus(struct sets a, struct sets b)
{
    return (struct sets){a.allowed & ~b.allowed, a.denied & ~b.denied};
}

static unsigned covered_by(struct sets policy)
{
    return policy.allowed & STAR ? EVERY : policy.allowed;
}

/* An update from before a restart holds only as far as the container's own policy allows. */
static struct sets before_additions(void)
{
    struct sets base = minus(model.is_updated ? model.update : model.own, model.removed);
    struct sets own = model.own;

    if (!model.is_within_own || !((base.allowed & ~covered_by(own)) | (own.denied & ~base.denied)))
        return base;
    return minus((struct sets){(base.allowed & covered_by(own)) | (own.allowed & covered_by(base)),
                               base.denied | own.denied},
                 model.removed);
}

static unsigned expected_reach(void)
{
    struct sets all = before_additions();

    all.allowed |= model.added.allowed | model.kept | (model.has_bounds ? BY_DEFAULT : 0);
    all.denied |= model.added.denied | (model.has_bounds ? DENIED_BY_DEFAULT : 0);
    return covered_by(all) & ~all.denied;
}

/* By the rules as they are in the kernel's maps. */
static unsigned real_reach(void)
{
    unsigned reach = 0;

    for (size_t i = 0; i < COUNT(targets); i++) {
        struct attempt attempt = {.port = 443, .protocol = PROTOCOL_TCP};

        addr_parse(targets[i].address ?: "203.0.113.1", &attempt.addr);
        uint32_t found = matching_address(&fake_kernel, ruleset_of("c"), 0, &attempt);

        if (targets[i].name)
            found |= matching_chain(&fake_kernel, ruleset_of("c"), 0, &attempt, targets[i].name);
        reach |= (unsigned)((found & (FOUND_ALLOW | FOUND_ANY)) && !(found & FOUND_DENY)) << i;
    }
    return reach;
}

static const char *text_of(struct sets policy)
{
    static char text[512];
    char *end = text;

    *end = '\0';
    for (size_t i = 0; i < 2 * COUNT(targets); i++)
        if ((i % 2 ? policy.denied : policy.allowed) & 1U << i / 2)
            end += sprintf(end, "%s%s ", i % 2 ? "!" : "", targets[i / 2].entry);
    return text;
}

static struct sets draw_entries(unsigned count)
{
    struct sets drawn = {0};

    while (count-- > 0) {
        unsigned bit = 1U << (unsigned)random() % COUNT(targets);

        *(bit != STAR && random() % 3 == 0 ? &drawn.denied : &drawn.allowed) |= bit;
    }
    return drawn;
}

static struct sets draw_own(void)
{
    return minus(draw_entries(5), (struct sets){model.has_bounds ? ABOVE_CEILING : 0, 0});
}

/* Returns whether it was to be made. */
static bool edit(const char *op, struct sets entries, bool keeps, int seconds, int refusal)
{
    assert_int_equal(ask("{'op':'%s','name':'c','policy':'%s','keep':%s,'seconds':%d}", op,
                         text_of(entries), keeps ? "true" : "false", seconds),
                     refusal);
    return refusal == 0;
}

static int refusal_of(struct sets entries)
{
    return model.has_bounds && (entries.allowed & ABOVE_CEILING) ? EINVAL : 0;
}

static void drop_edits(void)
{
    model.removed = model.added = (struct sets){0};
    model.kept = 0;
    model.is_within_own = model.is_kept = false;
}

static void allow(void)
{
    struct sets entries = draw_entries(2);
    bool keeps = random() % 2;

    if (!edit("allow", entries, keeps, random() % 3 ? 0 : 3600, refusal_of(entries)))
        return;
    *(keeps ? &model.kept : &model.added.allowed) |= entries.allowed;
    model.added.denied |= entries.denied;
}

static void take_back(void)
{
    struct sets entry = draw_entries(1), base = before_additions();
    bool is_own = (entry.allowed & base.allowed) | (entry.denied & base.denied);
    bool is_added =
        (entry.allowed & (model.added.allowed | model.kept)) | (entry.denied & model.added.denied);

    if (!edit("revoke", entry, false, 0, is_own || is_added ? 0 : ENOENT))
        return;
    model.removed.allowed |= is_own ? entry.allowed : 0;
    model.removed.denied |= is_own ? entry.denied : 0;
    model.added = minus(model.added, entry);
    model.kept &= ~entry.allowed;
}

static void update(void)
{
    struct sets entries = draw_entries((unsigned)random() % 5);
    bool keeps = random() % 2;

    if (!edit("update", entries, keeps, 0, refusal_of(entries)))
        return;
    drop_edits();
    model.update = entries;
    model.is_updated = true;
    model.is_kept = keeps;
}

static void reset(void)
{
    edit("reset", (struct sets){0}, false, 0, 0);
    drop_edits();
    model.is_updated = false;
}

static void reload(void)
{
    struct sets *given = model.is_updated ? &model.update : &model.own;

    *given = draw_own();
    edit("reload", *given, false, 0, 0);
}

/* What holds back lasts, and what widens only with --keep. Its own policy may be another now. */
static void restart(void)
{
    model.own = random() % 2 ? model.own : draw_own();
    model.removed.denied = model.added.allowed = 0;
    model.is_within_own = model.is_updated && !model.is_kept;
    ask("{'op':'detach','name':'c'}");
    assert_int_equal(ask("{'op':'attach','cgroup_id':'1','kind':'runtime','name':'c',"
                         "'container_id':'abc','policy':'%s'}",
                         text_of(model.own)),
                     0);
}

static void the_kernel_gets_what_the_model_says(void **state)
{
    static void (*const steps[])(void) = {allow,  allow, take_back, take_back, take_back,
                                          update, reset, reload,    restart,   restart};
    static char *bounded[] = {"defaults=a.test !192.0.2.1", "ceiling=/ceiling", NULL};
    const char *ceiling = text_of((struct sets){EVERY & ~ABOVE_CEILING, 0});

    (void)state;
    file_replace("/ceiling", ceiling, strlen(ceiling), 0);
    for (unsigned seed = 0; seed < 60; seed++) {
        srandom(seed);
        model = (struct model){.has_bounds = seed % 2};
        settings_start(NULL, model.has_bounds ? bounded : NULL, &(struct error){""});
        kept_forget("abc", &(struct error){""});
        restart();
        for (int step = 0; step < 40; step++) {
            steps[(size_t)random() % COUNT(steps)]();
            if (real_reach() != expected_reach())
                fail_msg("seed %u, step %d: it reaches %#x, and should %#x", seed, step,
                         real_reach(), expected_reach());
            retire_rulesets();
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {DAEMON_TEST(the_kernel_gets_what_the_model_says)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
