/* `postern secret`: keys that sandboxes use, and never hold. */
#include <glob.h>
#include <sys/stat.h>
#include <termios.h>

#include "base/file.h"
#include "cli/cli.h"
#include "cli/live.h"
#include "cli/secret_form.h"
#include "cli/table.h"
#include "confine/mount_check.h"
#include "policies/sources.h"
#include "protocol/control.h"
#include "protocol/secrets.h"

static int read_value(struct secret *secret, struct error *error)
{
    AUTO_FREE char *text = NULL;
    size_t len = 0, size = 0;
    struct termios before, quiet;

    if (tcgetattr(STDIN_FILENO, &before) < 0) {
        int err = file_read_fd(STDIN_FILENO, 2 * (size_t)SECRET_BYTES_MAX, &text, &len);

        return err ? fail_errno(error, -EINVAL, "cannot read the value, of up to %d bytes",
                                SECRET_BYTES_MAX)
                   : secret_clean(text, len, &secret->value, error);
    }
    quiet = before;
    quiet.c_lflag = (quiet.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet);
    fprintf(stderr, "The value of %s (not shown): ", secret->name);
    ssize_t got = getline(&text, &size, stdin);

    tcsetattr(STDIN_FILENO, TCSANOW, &before);
    return secret_clean(got > 0 ? text : "", got > 0 ? (size_t)got : 0, &secret->value, error);
}

static void warn_if_among_others(const char *file)
{
    AUTO_FREE char *pattern = xasprintf("%.*s/*", (int)(strrchr(file, '/') - file), file);
    AUTO(globfree) glob_t found = {0};

    if (glob(pattern, GLOB_NOSORT, NULL, &found) == 0 && found.gl_pathc > 1)
        say("warning: %s shares its directory, so once it is replaced, it is no longer hidden from "
            "a `postern run` that has started; give secrets a directory of their own",
            file);
}

/* Sandboxes that start later are kept from the file. Those that run now are not. */
static int check_unseen(char *file, struct error *error)
{
    AUTO_JSON json_object *sandboxes = NULL;
    int err = control_list(&sandboxes, error);

    warn_if_among_others(file);
    for (size_t i = 0; !err && i < json_count(sandboxes); i++) {
        AUTO(live_free) struct live live = {0};
        const char *name = json_get_text(json_at(sandboxes, i), "name");

        err = live_fetch(name, &live, error);
        if (err) {
            err = err == -ENXIO ? 0 : err;
            continue;
        }
        if (!live.spec.kind || !live.spec.kind->is_container)
            say("warning: %s runs already, and may be able to read %s", name, file);
        ARRAY_EACH (bind, &live.spec.binds)
            if (!err && mount_check_hidden(bind, &(struct texts){&file, 1}, error))
                err = fail(error, -EPERM,
                           "%s has a mount that may hold the file, so keep that elsewhere: %s",
                           name, error->text);
    }
    return err;
}

static int send_change(const char *op, const struct secret *secret, json_object *difference)
{
    AUTO_JSON json_object *request = control_request(op);
    AUTO_JSON json_object *reply = NULL;

    json_set(request, "secret", secret_to_json(secret));
    if (difference)
        json_set(request, "difference", json_object_get(difference));
    int status = cli_call(request, -1, &reply);
    long long count = json_get_int(reply, "sandboxes", 0);

    if (json_get_text(reply, "handle"))
        puts(json_get_text(reply, "handle"));
    if (!status && count > 0)
        say("%s: that has reached %lld running sandbox%s", secret->name, count,
            count == 1 ? "" : "es");
    return status;
}

static int add(struct secret *secret, struct spec *hosts)
{
    AUTO_JSON json_object *difference = NULL;
    struct error error;

    if (hosts->sources.count == 0)
        return cli_usage("say with --for which hosts may get it");
    if (cli_read_policy(hosts))
        return STATUS_USAGE;
    secret->hosts = TAKE(hosts->policy);
    int err = secret_form_settle(secret, &difference, &error) ?: control_start_daemon(&error);

    if (!err)
        err = secret->file ? check_unseen(secret->file, &error) : read_value(secret, &error);
    return cli_status(err, &error) ?: send_change("add-secret", secret, difference);
}

static int list(bool as_json)
{
    AUTO_JSON json_object *request = control_request("secrets");
    AUTO_JSON json_object *reply = NULL;
    struct error error;
    struct table table;
    int status = (geteuid() == 0 ? cli_status(control_start_daemon(&error), &error) : 0)
                     ?: cli_call(request, -1, &reply);
    json_object *secrets = json_get(reply, "secrets", json_type_array);

    if (status || as_json) {
        if (secrets)
            json_print(secrets);
        return status;
    }
    table_start(&table, (const char *const[]){"NAME", "SANDBOXES", "FILE", "FOR", NULL});
    for (size_t i = 0; i < json_count(secrets); i++) {
        json_object *secret = json_at(secrets, i),
                    *entries = json_get(secret, "for", json_type_array);
        AUTO_FREE char *hosts = NULL;

        for (size_t k = 0; k < json_count(entries); k++) {
            text_append(&hosts, k ? " " : "");
            text_append(&hosts, json_text(json_at(entries, k)));
        }
        table_add(&table, COLOUR_NONE, "%s", json_get_text(secret, "name"));
        table_add(&table, COLOUR_NONE, "%lld", (long long)json_get_int(secret, "sandboxes", 0));
        table_add(&table, COLOUR_NONE, "%s", json_get_text(secret, "file") ?: "-");
        table_add(&table, COLOUR_NONE, "%s", hosts ?: "-");
    }
    table_finish(&table, stdout);
    return STATUS_OK;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"for", required_argument, NULL, 'o'},
                                            {"file", required_argument, NULL, 'f'},
                                            {"handle", required_argument, NULL, 'a'},
                                            {"header", required_argument, NULL, 'e'},
                                            {"prefix", required_argument, NULL, 'p'},
                                            JSON_OPTION,
                                            {0}};
    AUTO(secret_free) struct secret secret = {0};
    AUTO_SPEC struct spec hosts = {0};
    bool as_json = false, describes = false;
    struct error error;

    for (int option; (option = cli_option(argc, argv, options, NULL)) != -1;) {
        AUTO_FREE char *file = option == 'f' ? file_absolute(optarg) : NULL;

        as_json |= option == OPTION_JSON;
        describes |= option != OPTION_JSON;
        if (option == 'o')
            sources_add_text(&hosts.sources, "--for", optarg);
        else if (option != OPTION_JSON)
            spec_set(option == 'f'   ? &secret.file
                     : option == 'a' ? &secret.handle
                     : option == 'e' ? &secret.header
                                     : &secret.prefix,
                     file ?: optarg);
    }
    const char *verb = optind < argc ? argv[optind++] : "";

    if (strcmp(verb, "list") == 0 && optind == argc && !describes)
        return list(as_json);
    /* What follows may be the value, so it is not repeated. */
    if (argc - optind != 1 || as_json ||
        (strcmp(verb, "add") != 0 && (strcmp(verb, "remove") != 0 || describes)))
        return cli_usage("give add NAME, remove NAME or list; a value goes on standard input");
    secret.name = xstrdup(argv[optind]);
    if (strcmp(verb, "add") == 0)
        return add(&secret, &hosts);
    return cli_status(control_start_daemon(&error), &error)
               ?: send_change("remove-secret", &secret, NULL);
}

const struct command command_secret = {
    .name = "secret",
    .summary = "Keep a key that sandboxes can use, and never see",
    .help =
        "Usage: postern secret add NAME --for ENTRIES [OPTIONS] <KEY\n"
        "       postern secret remove NAME\n"
        "       postern secret list [--json]\n\n"
        "`add` prints a handle. A container that is given the handle gets a placeholder in its\n"
        "place, and the broker swaps the key in on the way out. Adding a name again keeps its\n"
        "handle, and reaches running sandboxes.\n\n"
        "  --for ENTRIES    the hosts, or requests, that may get it; without a port, 443\n"
        "  --file PATH      follow this file, in place of reading standard input\n"
        "  --header NAME    one more header that it may go into\n"
        "  --prefix TEXT    how its placeholders begin, for clients that check that\n"
        "  --handle HANDLE  the handle that it has on another host\n\n"
        "Example:\n"
        "  handle=$(sudo postern secret add anthropic --for api.anthropic.com <key.txt)\n",
    .run = run,
};
