#include <glob.h>

#include "base/file.h"
#include "base/paths.h"
#include "cli/cli.h"
#include "cli/table.h"
#include "policies/presets.h"
#include "protocol/control.h"

#define SUFFIX ".txt"

static char *path_of(const char *name)
{
    return xasprintf(PATH_POLICIES "/%s" SUFFIX, name);
}

/* The first line says what it is for, if that is a comment. */
static void add_row(struct table *table, const char *name, const char *from, const char *text)
{
    const char *start = text + (text_starts_with(text, "\xef\xbb\xbf") ? 3 : 0);
    const char *purpose = *start == '#' ? start + strspn(start, "# ") : "";

    table_add(table, COLOUR_NONE, "@%s", name);
    table_add(table, COLOUR_NONE, "%s", from);
    table_add(table, COLOUR_NONE, "%.*s", (int)strcspn(purpose, "\r\n"), purpose);
}

static void add_own(struct table *table, const char *path)
{
    AUTO_FREE char *name = must(strndup(basename(path), strlen(basename(path)) - strlen(SUFFIX)));
    AUTO_FREE char *text = NULL;
    int err = file_read(path, CONTROL_MESSAGE_MAX, &text, NULL);
    AUTO_FREE char *failure = err ? xasprintf("# (cannot be read: %s)", errno_text(err)) : NULL;

    add_row(table, name, preset_find(name) ? "this host, replacing the built-in one" : "this host",
            failure ?: text);
}

static void print_all(void)
{
    AUTO(globfree) glob_t own = {0};
    struct table table;

    if (access(PATH_POLICIES, R_OK) < 0 && errno != ENOENT)
        say("warning: this host's own policies are left out: " PATH_POLICIES ": %s",
            strerror(errno));
    glob(PATH_POLICIES "/*" SUFFIX, 0, NULL, &own);
    table_start(&table, (const char *const[]){"PRESET", "FROM", "FOR", NULL});
    for (const struct preset *preset = presets; preset->name; preset++) {
        AUTO_FREE char *path = path_of(preset->name);

        if (access(path, F_OK) < 0)
            add_row(&table, preset->name, "built in", preset->text);
    }
    for (size_t i = 0; i < own.gl_pathc; i++)
        add_own(&table, own.gl_pathv[i]);
    table_finish(&table, stdout);
}

/* It is the one that @NAME would include. */
static int print_one(const char *name)
{
    const struct preset *preset = preset_find(name);
    AUTO_FREE char *path = path_of(name);
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    int err = strchr(name, '/') ? -ENOENT : file_read(path, CONTROL_MESSAGE_MAX, &text, &len);

    if (!err)
        fwrite(text, 1, len, stdout);
    else if (err != -ENOENT)
        say("cannot read %s: %s", path, errno_text(err));
    else if (preset)
        fputs(preset->text, stdout);
    else
        say("no preset is named '%s'; `postern presets` lists them", name);
    return !err || (err == -ENOENT && preset) ? STATUS_OK : STATUS_FAILED;
}

static int run_presets(int argc, char **argv)
{
    cli_option(argc, argv, NULL, NULL);
    if (argc - optind > 1)
        return cli_usage("name one preset, or none");
    if (optind < argc)
        return print_one(argv[optind] + (argv[optind][0] == '@'));
    print_all();
    return STATUS_OK;
}

const struct command command_presets = {
    .name = "presets",
    .summary = "List the presets and this host's own policies, or print one",
    .help = "Usage: postern presets [NAME]\n\n"
            "Lists what a policy can include as @NAME, or prints one: the built-in presets, and\n"
            "each " PATH_POLICIES "/NAME.txt, which replaces a preset of that name.\n\n"
            "Example:\n"
            "  postern presets claude-code\n",
    .run = run_presets,
};
