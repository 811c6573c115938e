#include "cli/cli.h"
#include "engines/labels.h"

#define LABELS_WAIT_S 60

static int fetch_labels(int argc, char **argv)
{
    struct error error;
    uint64_t id = 0;

    if (cli_option(argc, argv, NULL, NULL) != -1 || argc - optind < 2 || argc - optind > 3 ||
        parse_number(argv[optind + 1], UINT64_MAX, &id))
        return cli_usage("give a container's id, and its sandbox's");
    alarm(LABELS_WAIT_S);
    return cli_status(labels_complete(argv[optind], argv[optind + 2], id, &error), &error);
}

const struct command command_fetch_labels = {
    .name = "fetch-labels",
    .help =
        "Usage: postern fetch-labels CONTAINER ID [DIRECTORY]\n\n"
        "Asks the engine for a container's labels, and tells the daemon. The runtime runs this.\n",
    .run = fetch_labels,
};
