#include "policies/presets.h"
#include "cli/cli.h"
#include "cli/table.h"

/* A preset's first line is a comment that says what it is for. */
static void print_all(void)
{
    struct table table;

    table_start(&table, (const char *const[]){"PRESET", "FOR", NULL});
    for (const struct preset *preset = presets; preset->name; preset++) {
        const char *purpose = preset->text + strspn(preset->text, "# ");

        table_add(&table, COLOUR_NONE, "@%s", preset->name);
        table_add(&table, COLOUR_NONE, "%.*s", (int)strcspn(purpose, "\n"), purpose);
    }
    table_finish(&table, stdout);
}

static int run_presets(int argc, char **argv)
{
    cli_option(argc, argv, NULL, NULL);
    if (argc - optind > 1)
        return cli_usage("name one preset, or none");
    if (optind == argc) {
        print_all();
        return STATUS_OK;
    }

    const struct preset *preset = preset_find(argv[optind] + (argv[optind][0] == '@'));

    if (!preset) {
        say("no preset is named '%s'; `postern presets` lists them", argv[optind]);
        return STATUS_FAILED;
    }
    fputs(preset->text, stdout);
    return STATUS_OK;
}

const struct command command_presets = {
    .name = "presets",
    .summary = "List the built-in presets, or print one",
    .help = "Usage: postern presets [NAME]\n\n"
            "Lists the built-in presets, or prints one. A policy includes one as @NAME,\n"
            "unless /etc/postern/policies/NAME.txt exists, which is then read instead.\n\n"
            "Example:\n"
            "  postern presets claude-code\n",
    .run = run_presets,
};
