#include "cli/top/view.h"

#include <sys/param.h>
#include <time.h>

#include "cli/table.h"

#define OTHER_LINES 7  /* the title, two lines above each list, and two at the foot */
#define AIRY_HEIGHT 16 /* from which each list has an empty line above it too */
#define CELL_SIZE 48
#define MARGIN 2
#define GAP 2
#define CROWDED_FOR_S 600

struct column {
    const char *heading;
    size_t width;
    size_t least; /* to which it can shrink; or 0 if it cannot */
    bool aligns_right, is_graph;
};

/* The part of a list that has room. */
struct window {
    size_t first, height, count;
};

static bool shows_sandbox(const struct board *board, const struct cursor *cursor,
                          const struct watched *sandbox)
{
    return sandbox == cursor->sandbox || board_shows_sandbox(board, sandbox);
}

static bool shows_refusal(const struct cursor *cursor, const struct refusal *refusal)
{
    return !refusal->is_muted &&
           (refusal->sandbox_count > 0 || refusal->holders == 0 || refusal == cursor->refusal);
}

static void widen(struct column *column, const char *text)
{
    column->width = MAX(column->width, strlen(text));
}

static size_t slack_of(const struct column *column)
{
    return column->is_graph ? SIZE_MAX : column->width;
}

/* A graph gives way first, and then the widest text. */
static void fit(struct column *columns, size_t count, size_t width)
{
    size_t sum = MARGIN - GAP;

    for (size_t i = 0; i < count; i++) {
        widen(&columns[i], columns[i].heading);
        sum += columns[i].width + GAP;
    }
    for (; sum > width; sum--) {
        struct column *widest = NULL;

        for (struct column *each = columns; each < columns + count; each++)
            if (each->least && each->width > each->least &&
                (!widest || slack_of(each) > slack_of(widest)))
                widest = each;
        if (!widest)
            return;
        widest->width--;
    }
}

static void add_cell(char **line, const struct column *column, const char *text)
{
    page_cell(line, text, column->width, column->aligns_right);
}

/* `selected` is the place of the cursor in the list, or SIZE_MAX. */
static struct window scroll(size_t *first, size_t height, size_t count, size_t selected)
{
    if (selected == SIZE_MAX)
        *first = MIN(*first, count - MIN(count, height));
    else if (selected < *first)
        *first = selected;
    else if (selected - *first >= height)
        *first = selected - height + 1;
    return (struct window){*first, height, count};
}

static bool is_within(struct window window, size_t place)
{
    return place >= window.first && place - window.first < window.height;
}

static void add_headings(struct page *page, const char *title, struct window window,
                         const char *note, const struct column *columns, size_t count)
{
    AUTO_FREE char *range =
        window.first > 0 || window.count > window.height
            ? xasprintf(": %zu-%zu of %zu", window.first + 1,
                        window.first + MIN(window.height, window.count - window.first),
                        window.count)
            : xstrdup("");
    AUTO_FREE char *line = NULL;

    page_add(page, TONE_HEADING, "%s%s%s", title, range, note);
    for (size_t i = 0; i < count; i++)
        add_cell(&line, &columns[i], columns[i].heading);
    page_add(page, TONE_FAINT, "  %s", line);
}

static const char *words_for_time(int64_t seconds, bool is_exact, char text[CELL_SIZE])
{
    static const int64_t units[] = {86400, 3600, 60, 1};
    size_t unit = 0;

    while (units[unit] > MAX(seconds, 1) || (is_exact && seconds % units[unit]))
        unit++;
    snprintf(text, CELL_SIZE, "%lld%c", (long long)(MAX(seconds, 0) / units[unit]), "dhms"[unit]);
    return text;
}

/* ---- Sandboxes ---- */

static const char *words_for_rate(uint64_t rate, char text[CELL_SIZE])
{
    char size[SIZE_TEXT_SIZE];

    snprintf(text, CELL_SIZE, "%s/s", table_size((int64_t)rate, size));
    return text;
}

static const char *words_for_limit(const struct watched *sandbox, char text[CELL_SIZE])
{
    char size[SIZE_TEXT_SIZE], period[CELL_SIZE];

    if (sandbox->limit <= 0)
        return "-";
    table_size(sandbox->limit, size);
    char *zero = strstr(size, ".0");

    if (zero)
        memmove(zero, zero + 2, strlen(zero + 2) + 1);
    snprintf(text, CELL_SIZE, "%d%% of %s%s%.8s",
             (int)MIN(100 * (double)sandbox->used / (double)sandbox->limit, 100), size,
             sandbox->period_s ? "/" : "",
             sandbox->period_s ? words_for_time(sandbox->period_s, true, period) : "");
    return text;
}

enum {
    NAME,
    MODE,
    UPLOAD,
    RATE,
    LIMIT,
    SECRETS
};

static void add_sandbox(struct page *page, const struct watched *sandbox,
                        const struct column *columns, bool is_selected)
{
    AUTO_FREE char *line = NULL;
    char text[CELL_SIZE];
    enum tone tone =
        sandbox->is_doubtful || sandbox->used > sandbox->limit ? TONE_WARNING : TONE_PLAIN;

    add_cell(&line, &columns[NAME], sandbox->name);
    add_cell(&line, &columns[MODE], sandbox->has_ended ? "ended" : sandbox->state);
    page_graph(page, &line, sandbox->rates + RATE_SAMPLES - sandbox->rate_count,
               sandbox->rate_count, columns[UPLOAD].width);
    add_cell(&line, &columns[RATE], words_for_rate(sandbox->rates[RATE_SAMPLES - 1], text));
    add_cell(&line, &columns[LIMIT], words_for_limit(sandbox, text));
    add_cell(&line, &columns[SECRETS], sandbox->secrets ?: "-");
    if (sandbox->has_ended || sandbox->is_quarantined)
        tone = sandbox->has_ended ? TONE_FAINT : TONE_ALARM;
    page_add(page, is_selected ? TONE_SELECTED : tone, "%c %s", is_selected ? '>' : ' ', line);
}

static void draw_sandboxes(const struct board *board, struct cursor *cursor, struct page *page,
                           size_t height)
{
    struct column columns[] = {
        [NAME] = {.heading = "SANDBOX", .least = 8},
        [MODE] = {.heading = "MODE"},
        [UPLOAD] = {.heading = "UPLOAD", .width = RATE_SAMPLES, .least = 7, .is_graph = true},
        [RATE] = {.heading = "RATE", .width = 9, .aligns_right = true},
        [LIMIT] = {.heading = "LIMIT"},
        [SECRETS] = {.heading = "SECRETS", .least = 7}};
    size_t count = 0, selected = SIZE_MAX, place = 0;
    char text[CELL_SIZE];

    ARRAY_EACH (each, &board->sandboxes) {
        if (!shows_sandbox(board, cursor, *each))
            continue;
        widen(&columns[NAME], (*each)->name);
        widen(&columns[MODE], (*each)->state);
        widen(&columns[LIMIT], words_for_limit(*each, text));
        widen(&columns[SECRETS], (*each)->secrets ?: "");
        selected = *each == cursor->sandbox ? count : selected;
        count++;
    }
    if (!cursor->sandbox)
        cursor->first_sandbox = 0;
    struct window window = scroll(&cursor->first_sandbox, height, count, selected);

    fit(columns, COUNT(columns), page->width);
    add_headings(page, "Sandboxes", window, "", columns, COUNT(columns));
    ARRAY_EACH (each, &board->sandboxes)
        if (shows_sandbox(board, cursor, *each) && is_within(window, place++))
            add_sandbox(page, *each, columns, *each == cursor->sandbox);
    if (count == 0)
        page_add(page, TONE_FAINT, "  none");
}

/* ---- Refusals ---- */

enum {
    DESTINATION,
    REASON,
    WHO,
    TIMES,
    LAST
};

static const char *words_for_reason(const struct refusal *refusal)
{
    if (refusal->sandbox_count == 0)
        return "no longer stands";
    return reason_name(refusal->entry && refusal->denied_count == refusal->sandbox_count
                           ? REASON_DENIED
                           : refusal->event.reason);
}

static char *words_for_holders(const struct refusal *refusal)
{
    return refusal->sandbox_count > 1
               ? xasprintf("%s +%zu", refusal->first->name, refusal->sandbox_count - 1)
               : xstrdup(refusal->first ? refusal->first->name : "-");
}

static void add_refusal(struct page *page, const struct refusal *refusal,
                        const struct column *columns, bool is_selected)
{
    AUTO_FREE char *line = NULL;
    AUTO_FREE char *holders = words_for_holders(refusal);
    enum tone tone = refusal->sandbox_count ? TONE_PLAIN : TONE_FAINT;
    char text[CELL_SIZE];

    add_cell(&line, &columns[DESTINATION], refusal->destination);
    add_cell(&line, &columns[REASON], words_for_reason(refusal));
    add_cell(&line, &columns[WHO], holders);
    snprintf(text, sizeof(text), "%llu%s", (unsigned long long)MIN(refusal->count, 99999),
             refusal->is_undercounted || refusal->count > 99999 ? "+" : "");
    add_cell(&line, &columns[TIMES], text);
    add_cell(&line, &columns[LAST], words_for_time(time(NULL) - refusal->last, false, text));
    page_add(page, is_selected ? TONE_SELECTED : tone, "%c %s", is_selected ? '>' : ' ', line);
}

static char *note_on_hidden(const struct board *board)
{
    size_t muted = 0, crowded = 0;
    char *note = xstrdup("");

    ARRAY_EACH (refusal, &board->refusals)
        muted += (*refusal)->is_muted;
    ARRAY_EACH (sandbox, &board->sandboxes)
        crowded += (*sandbox)->crowded_at + CROWDED_FOR_S > time(NULL);
    AUTO_FREE char *of_muted = xasprintf(", %zu muted", muted);

    text_append(&note, muted ? of_muted : "");
    text_append(&note, crowded ? "; `postern log` has more" : "");
    return note;
}

static void draw_refusals(const struct board *board, struct cursor *cursor, struct page *page,
                          size_t height)
{
    struct column columns[] = {[DESTINATION] = {.heading = "DESTINATION", .least = 16},
                               [REASON] = {.heading = "REASON"},
                               [WHO] = {.heading = "SANDBOXES", .least = 9},
                               [TIMES] = {.heading = "COUNT", .width = 6, .aligns_right = true},
                               [LAST] = {.heading = "LAST", .width = 4, .aligns_right = true}};
    AUTO_FREE char *note = note_on_hidden(board);
    size_t count = 0, selected = SIZE_MAX, place = 0;

    ARRAY_EACH (each, &board->refusals) {
        if (!shows_refusal(cursor, *each))
            continue;
        selected = *each == cursor->refusal ? count : selected;
        count++;
    }
    struct window window = scroll(&cursor->first_refusal, height, count, selected);

    ARRAY_EACH (each, &board->refusals) {
        if (!shows_refusal(cursor, *each) || !is_within(window, place++))
            continue;
        AUTO_FREE char *holders = words_for_holders(*each);

        widen(&columns[DESTINATION], (*each)->destination);
        widen(&columns[REASON], words_for_reason(*each));
        widen(&columns[WHO], holders);
    }
    fit(columns, COUNT(columns), page->width);
    add_headings(page, "Standing refusals", window, note, columns, COUNT(columns));
    place = 0;
    ARRAY_EACH (each, &board->refusals)
        if (shows_refusal(cursor, *each) && is_within(window, place++))
            add_refusal(page, *each, columns, *each == cursor->refusal && !cursor->sandbox);
    if (count == 0)
        page_add(page, TONE_FAINT, "  none");
}

static void draw_title(const struct board *board, struct page *page)
{
    size_t live = 0, quarantined = 0;
    uint64_t rate = 0;
    char text[CELL_SIZE];

    ARRAY_EACH (each, &board->sandboxes) {
        live += !(*each)->has_ended;
        quarantined += !(*each)->has_ended && (*each)->is_quarantined;
        rate += (*each)->has_ended ? 0 : (*each)->rates[RATE_SAMPLES - 1];
    }
    AUTO_FREE char *held = quarantined ? xasprintf(", %zu quarantined", quarantined) : xstrdup("");

    if (board->trouble.text[0])
        page_add(page, TONE_ALARM,
                 "Postern: no answer from the daemon, so this is old; trying again");
    else
        page_add(page, TONE_HEADING, "Postern: %zu sandbox%s%s, sending %s%s%s", live,
                 live == 1 ? "" : "es", held, words_for_rate(rate, text),
                 board->filter[0] ? "; filter: " : "", board->filter);
}

/* The lists' heights depend on the page alone, so that neither shifts the other. */
void view_draw(const struct board *board, struct cursor *cursor, struct page *page)
{
    size_t gap = !page->height || page->height >= AIRY_HEIGHT;
    size_t room = MAX(page->height, OTHER_LINES + 2) - OTHER_LINES, upper = room / 2 - gap;

    draw_title(board, page);
    page_fill(page, 1 + gap);
    draw_sandboxes(board, cursor, page, page->height ? upper : SIZE_MAX);
    page_fill(page, page->height ? 3 + upper + 2 * gap : page->lines.count + gap);
    draw_refusals(board, cursor, page, page->height ? room - upper - 2 * gap : SIZE_MAX);
}
