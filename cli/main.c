#include "base/paths.h"
#include "cli/cli.h"

/* clang-format off */
#define COMMANDS(X, TASK) \
    TASK("Set up a host") \
    X(setup) X(doctor) X(daemon) \
    TASK("Write a policy") \
    X(check) X(presets) X(learn) \
    TASK("Confine") \
    X(run) X(attach) X(detach) X(secret) X(assess) \
    TASK("See what happens") \
    X(top) X(list) X(show) X(log) X(traffic) X(metrics) \
    TASK("Change what a running sandbox may reach") \
    X(allow) X(deny) X(revoke) X(update) X(reload) X(quarantine) \
    /* Postern runs these itself. */ \
    X(reattach) X(follow) X(renew) X(report_step) X(fetch_labels)
/* clang-format on */

#define DECLARE(name) extern const struct command command_##name;
#define ADDRESS(name) &command_##name,
#define NOTHING(task)
#define HEADING(task) fputs("\n" task ":\n", out);
#define SUMMARY(name) print_summary(&command_##name, out);

COMMANDS(DECLARE, NOTHING)
static const struct command *const commands[] = {COMMANDS(ADDRESS, NOTHING)};

static void print_summary(const struct command *command, FILE *out)
{
    if (command->summary)
        fprintf(out, "  %-10s  %s\n", command->name, command->summary);
}

static void print_help(FILE *out)
{
    fputs("Usage: postern COMMAND [ARGUMENTS]\n\n"
          "Confines containers and commands to an allowlist of hosts.\n",
          out);
    COMMANDS(SUMMARY, HEADING)
    fputs("\nExample:\n"
          "  sudo postern run --allow api.example.com -- curl https://api.example.com\n\n"
          "`postern COMMAND --help` describes a command.\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    bool wants_help =
        !strcmp(argv[0], "help") || !strcmp(argv[0], "--help") || !strcmp(argv[0], "-h");

    if (wants_help && argc > 1) {
        argv[0] = argv[1];
        argv[1] = "--help";
    } else if (wants_help) {
        print_help(stdout);
        return STATUS_OK;
    }
    if (!strcmp(argv[0], "--version") || !strcmp(argv[0], "version")) {
        puts("postern " POSTERN_VERSION);
        return STATUS_OK;
    }
    for (size_t i = 0; i < COUNT(commands); i++) {
        if (strcmp(argv[0], commands[i]->name) == 0) {
            cli_command = commands[i];
            return cli_command->run(argc, argv);
        }
    }
    say("unknown command '%s'; `postern --help` lists the commands", argv[0]);
    return STATUS_USAGE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return STATUS_USAGE;
    }
    int status = dispatch(argc - 1, argv + 1);

    if (fflush(stdout) != 0 || ferror(stdout)) {
        say("cannot write the output: %s", strerror(errno));
        return status ? status : STATUS_FAILED;
    }
    return status;
}
