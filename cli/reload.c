#include "cli/fleet.h"
#include "cli/live.h"
#include "cli/naming.h"
#include "policies/custody.h"
#include "policies/files.h"
#include "protocol/control.h"

struct lives ARRAY(struct live);

struct reload {
    struct lives lives;
    struct fleet fleet;
    struct error includes_doubt; /* empty if no sandbox can write them */
    /* The names that each text of errors or of warnings is about, so that it is said once. */
    json_object *failed, *doubted;
    int status;
};

static void reload_free(struct reload *reload)
{
    ARRAY_EACH (live, &reload->lives)
        live_free(live);
    free(reload->lives.at);
    fleet_free(&reload->fleet);
    json_object_put(reload->failed);
    json_object_put(reload->doubted);
}

static void worsen(struct reload *reload, int status)
{
    reload->status = status > reload->status ? status : reload->status;
}

static void note(json_object *by_text, const char *text, const char *name)
{
    json_push_text(json_get(by_text, text, json_type_array)
                       ?: json_set(by_text, text, json_new_array()),
                   name);
}

static void print_notes(json_object *by_text, bool are_errors)
{
    json_object_object_foreach (by_text, text, names) {
        AUTO_FREE char *whom = NULL;

        for (size_t i = 0; i < json_count(names); i++) {
            text_append(&whom, i > 0 ? ", " : "");
            text_append(&whom, json_text(json_at(names, i)));
        }
        say_lines(are_errors ? "" : "warning: ", text);
        if (are_errors)
            fprintf(stderr,
                    json_count(names) > 1
                        ? "postern: %s keep the entries of their own that they had\n"
                        : "postern: %s keeps the entries of its own that it had\n",
                    whom);
    }
}

static bool has_pinned(const struct spec *writer, const char *file)
{
    ARRAY_EACH (source, writer->own_policy ? &writer->own_sources : &writer->sources)
        if (custody_is_pinned(source) && strcmp(source->file, file) == 0)
            return true;
    return false;
}

static bool can_write(const struct live *writer, const struct sources *sources, struct error *how)
{
    ARRAY_EACH (source, sources)
        if (source->file && !has_pinned(&writer->spec, source->file) &&
            live_can_write(writer, &(struct sources){source, 1}, how))
            return true;
    return false;
}

static bool can_write_own(const struct live *writer, const struct live *owner, struct error *how)
{
    return can_write(writer, &owner->spec.sources, how) ||
           can_write(writer, &owner->spec.own_sources, how);
}

/* Only a weak container can: the runtime refuses the others, and `run` makes them read-only. */
static bool can_write_includes(const struct reload *reload, struct error *how)
{
    AUTO(texts_free) struct texts files = {0};

    ARRAY_EACH (live, &reload->lives) {
        if (!json_get_flag(live->shown, "weak"))
            continue;
        if (files.count == 0 && policy_files_list(&files, how))
            return true;
        ARRAY_EACH (file, &files)
            if (live_can_write(live, &(struct sources){&(struct source){.file = *file}, 1}, how))
                return fail(how, 1, "%s may have written %s", live->spec.name, *file);
    }
    return false;
}

/* Whether a sandbox, and not the operator, may have written what `live` would now get. */
static bool is_in_doubt(const struct reload *reload, const struct live *live, struct error *how)
{
    if (can_write_own(live, live, how))
        return true;
    ARRAY_EACH (other, &reload->lives)
        if (other != live && other->spec.knows_writes && can_write_own(other, live, how))
            return fail(how, 1, "%s may have written its policy", other->spec.name);
    *how = reload->includes_doubt;
    return how->text[0] != '\0';
}

static void send_policy(struct reload *reload, const struct live *live, struct spec *fresh,
                        bool is_stale, const char *held_because)
{
    AUTO_JSON json_object *request = control_request(held_because ? "narrow" : "reload");
    AUTO_JSON json_object *reply = NULL;
    const char *name = live->spec.name;
    struct error error;

    spec_set(&fresh->name, name);
    int err = control_call(spec_write(fresh, SPEC_REQUEST, request), -1, &reply, &error);
    bool has_applied = json_get(reply, "sandbox", json_type_object);

    cli_warn(reply);
    if (err == -ENXIO && reload->fleet.is_chosen) /* it has ended meanwhile */
        return;
    if (err && has_applied)
        say("%s: %s", name, error.text);
    else if (err)
        note(reload->failed, error.text, name);
    if (err)
        worsen(reload, err == -EINVAL ? STATUS_USAGE : STATUS_FAILED);
    if (has_applied)
        live_print_change(reply, err || is_stale ? "the host's defaults and ceiling applied"
                                                 : "policy reloaded");
    if (json_get_int(reply, "held_back_count", 0) == 0)
        return;
    live_print_entries(reply, "held_back", "held back");
    say("%s: that would widen, and %s; read it, and then run `postern reload " NAMING_SANDBOX "%s`",
        name, held_because, name);
    worsen(reload, STATUS_FAILED);
}

static void reload_one(struct reload *reload, const struct live *live, bool is_by_image)
{
    AUTO_SPEC struct spec fresh = {0};
    AUTO_FREE char *errors = NULL;
    struct error how;
    bool is_stale = live_read_files(live, &fresh, &errors) != 0;

    if (is_stale) {
        note(reload->failed, errors, live->spec.name);
        worsen(reload, STATUS_USAGE);
        /* Or a sandbox could keep a new ceiling away by spoiling its file. */
        if (!json_get_text(live->shown, "out_of_bounds") &&
            !json_get_flag(live->shown, "bounds_changed"))
            return;
        spec_copy(&fresh, &live->spec, SPEC_POLICY);
    }
    if (fresh.warnings)
        note(reload->doubted, fresh.warnings, live->spec.name);
    bool has_changed = live_differs(live, &fresh);
    bool doubts = has_changed && (is_by_image ? fail(&how, 1, "the label came from its image")
                                              : is_in_doubt(reload, live, &how));

    if (doubts && !reload->fleet.is_chosen)
        say("warning: %s: %s", live->spec.name, how.text);
    ARRAY_EACH (source, &fresh.sources)
        if (source->pin && !is_stale && !reload->fleet.is_chosen)
            custody_vouch(source);
    send_policy(reload, live, &fresh, is_stale,
                doubts && reload->fleet.is_chosen ? how.text : NULL);
}

static void fetch(struct reload *reload, const char *sandbox)
{
    struct live live = {0};
    struct error error;
    int err = live_fetch(sandbox, &live, &error);

    if (!err) {
        /* An earlier release did not note these. */
        ARRAY_EACH (bind, &live.spec.binds)
            if (live.spec.kind->hides_policy_file)
                custody_note_writable(bind);
        ARRAY_ADD(&reload->lives, live);
        return;
    }
    live_free(&live);
    if (err != -ENXIO || !reload->fleet.is_chosen)
        worsen(reload, cli_status(err, &error));
}

static json_object *find_chosen(const struct reload *reload, const struct live *live)
{
    for (size_t i = 0; i < json_count(reload->fleet.live); i++)
        if (json_get_id(json_at(reload->fleet.live, i), "id") == json_get_id(live->shown, "id"))
            return json_at(reload->fleet.live, i);
    return NULL;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {FLEET_OPTIONS, {0}};
    AUTO(reload_free) struct reload reload = {.failed = json_new(), .doubted = json_new()};
    AUTO_JSON json_object *sandboxes = NULL;
    AUTO_FREE char *name = NULL;
    struct error error;

    for (int option; (option = cli_option(argc, argv, options, NULL)) != -1;)
        fleet_option(&reload.fleet, option);
    if (argc - optind != !reload.fleet.is_chosen)
        return cli_usage("name one sandbox, or give --all or --label");
    /* Of a fleet all are fetched, since any may have written the files of those that are chosen. */
    reload.status = argv[optind] ? cli_find(argv[optind], &name)
                                 : fleet_find_some(&reload.fleet) ?: cli_status(control_list(&sandboxes, &error), &error);
    worsen(&reload, reload.fleet.is_in_doubt ? STATUS_FAILED : STATUS_OK);
    if (name)
        fetch(&reload, name);
    for (size_t i = 0; i < json_count(sandboxes); i++)
        fetch(&reload, json_get_text(json_at(sandboxes, i), "name"));
    if (can_write_includes(&reload, &error))
        reload.includes_doubt = error;
    ARRAY_EACH (live, &reload.lives) {
        json_object *chosen = find_chosen(&reload, live);

        if (name || chosen)
            reload_one(&reload, live, chosen && fleet_is_by_image(&reload.fleet, chosen));
    }
    print_notes(reload.doubted, false);
    print_notes(reload.failed, true);
    return reload.status;
}

const struct command command_reload = {
    .name = "reload",
    .summary = "Read a sandbox's policy files again",
    .help = "Usage: postern reload NAME | --all | --label KEY=VALUE\n\n"
            "Reads the policy's files and includes again, and applies the host's defaults and "
            "ceiling.\n"
            "Edits by allow and revoke stay. If a file has an error, the sandbox keeps the policy "
            "that\n"
            "it had. Of a file that a sandbox can write, --all applies only what narrows, and "
            "exits 1.\n\n"
            "Example:\n"
            "  sudo postern reload --all\n",
    .run = run,
};
