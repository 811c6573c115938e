/* `postern top`: the command, and its terminal. */
#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <sys/param.h>

#include "cli/fleet.h"
#include "cli/history.h"
#include "cli/top/rows.h"
#include "cli/top/session.h"
#include "cli/top/tail.h"

#define NS_PER_MS 1000000
/* It looks once a second, and a second less often for each so many sandboxes. */
#define SANDBOXES_PER_SECOND 1000
#define FIRST_LOG_BYTES (8U << 20)
#define LOG_BYTES_PER_SECOND (256U << 10)
#define POLICIES_PER_LOOK 64
#define ESCAPE_WAIT_MS 50
#define TEXT_WIDTH 4096

enum {
    OPTION_ONCE = OPTION_OWN
};

static int print_once(struct session *session, bool has_unicode)
{
    AUTO(page_free) struct page page = {.width = TEXT_WIDTH, .has_unicode = has_unicode};
    struct board *board = &session->board;
    int err = board_refresh(board);

    if (!err && board->sandboxes.count > 0) { /* a rate takes two looks */
        sleep(1);
        err = board_refresh(board);
    }
    if (err)
        return cli_status(err, &board->trouble);
    board->fetches_max = UINT64_MAX;
    tail_read(board, SIZE_MAX);
    rows_judge(board);
    session_settle(session);
    view_draw(board, &(struct cursor){0}, &page);
    ARRAY_EACH (line, &page.lines)
        puts(line->text);
    return STATUS_OK;
}

static void draw(struct session *session, bool has_unicode, bool in_colour)
{
    const attr_t styles[] = {[TONE_HEADING] = A_BOLD,
                             [TONE_FAINT] = A_DIM,
                             [TONE_SELECTED] = A_REVERSE,
                             [TONE_WARNING] = in_colour ? COLOR_PAIR(COLOR_YELLOW) : A_NORMAL,
                             [TONE_ALARM] = in_colour ? COLOR_PAIR(COLOR_RED) : A_BOLD};
    AUTO(page_free)
    struct page page = {(size_t)MAX(COLS, 1), (size_t)MAX(LINES, 1), has_unicode, {0}};

    session_draw(session, &page);
    erase();
    for (size_t y = 0; y < page.lines.count && y < page.height; y++) {
        attrset(styles[page.lines.at[y].tone]);
        if (page.lines.at[y].tone == TONE_SELECTED)
            mvhline((int)y, 0, ' ' | A_REVERSE, COLS);
        mvaddstr((int)y, 0, page.lines.at[y].text);
    }
    refresh();
}

/* Returns in how many seconds to look again. */
static uint64_t look(struct session *session)
{
    struct board *board = &session->board;
    bool is_first = !board->sampled_ns;
    int err = board_refresh(board);
    uint64_t gap_s = 1 + board->sandboxes.count / SANDBOXES_PER_SECOND;

    /* The first look reads old refusals. Unjudged, those allowed since would crowd out the rest. */
    uint64_t fetches = is_first ? board->sandboxes.count : POLICIES_PER_LOOK;

    board->fetches_max = board->policies.fetches + (err ? 0 : fetches);
    rows_judge(board);
    tail_read(board, is_first ? FIRST_LOG_BYTES : gap_s * LOG_BYTES_PER_SECOND);
    session_settle(session);
    session->is_stale = false;
    return gap_s;
}

static bool start_colour(void)
{
    if (*(getenv("NO_COLOR") ?: "") || !has_colors() || start_color() == ERR ||
        use_default_colors() == ERR)
        return false;
    init_pair(COLOR_YELLOW, COLOR_YELLOW, -1);
    init_pair(COLOR_RED, COLOR_RED, -1);
    return true;
}

static int watch(struct session *session, bool has_unicode)
{
    SCREEN *screen = newterm(NULL, stdout, stdin);

    if (!screen) {
        say("this terminal's type is not known; set TERM, or use --once");
        return STATUS_FAILED;
    }
    bool in_colour = start_colour();

    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, TRUE);
    set_escdelay(ESCAPE_WAIT_MS);
    /* A terminal that has gone gives no key, and at once. */
    for (uint64_t next_ns = 0; isatty(STDIN_FILENO);) {
        if (session->is_stale || boot_ns() >= next_ns)
            next_ns = look(session) * NS_PER_S + boot_ns();
        draw(session, has_unicode, in_colour);
        timeout((int)((next_ns - MIN(next_ns, boot_ns())) / NS_PER_MS) + 1);
        int key = getch();

        if (key != ERR && key != KEY_RESIZE && !session_take_key(session, key))
            break;
    }
    endwin();
    delscreen(screen);
    return STATUS_OK;
}

static int run_top(int argc, char **argv)
{
    static const struct option options[] = {
        {"once", no_argument, NULL, OPTION_ONCE}, FLEET_OPTIONS, {0}};
    AUTO(fleet_free) struct fleet fleet = {0};
    AUTO_FREE char *name = NULL;
    bool is_once = !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO);

    for (int option; (option = cli_option(argc, argv, options, NULL)) != -1;)
        is_once |= !fleet_option(&fleet, option);
    if (argc - optind > !fleet.is_chosen)
        return cli_usage("name one sandbox, or none");
    int status = history_sync(NULL) ? STATUS_FAILED
                 : optind < argc    ? cli_find(argv[optind], &name)
                                    : 0;

    if (status)
        return status;
    if (fleet.labels.count > 0)
        fleet_learn_labels();
    AUTO(session_free)
    struct session session = {.board = {.name = name, .labels = &fleet.labels},
                              .may_change = geteuid() == 0};

    setlocale(LC_CTYPE, "");
    return (is_once ? print_once : watch)(&session, strcmp(nl_langinfo(CODESET), "UTF-8") == 0);
}

const struct command command_top = {
    .name = "top",
    .summary = "Watch the sandboxes, and approve or quarantine by a key",
    .help = "Usage: postern top [NAME | --label KEY=VALUE] [--once]\n\n"
            "Shows each sandbox's rate of upload, its limit and its secrets, and the refusals\n"
            "that still stand. `a` approves one, `Q` quarantines, and `?` lists the keys.\n\n"
            "  --label KEY=VALUE only the sandboxes with this label\n"
            "  --once            print it as text, as without a terminal\n\n"
            "Example:\n"
            "  sudo postern top --label team=search\n",
    .run = run_top,
};
