#include "recorder/refused.h"

#include "base/array.h"
#include "base/bucket.h"
#include "base/file.h"
#include "base/tree.h"
#include "protocol/words.h"
#include "recorder/queue.h"

#define REFUSALS_SHOWN 20
#define TIME_LEN (sizeof("2000-01-01T00:00:00Z") - 1)
#define FLUSHES_PER_SECOND 10

struct shown {
    uint64_t sandbox;
    struct texts lines;
    bool has_changed;
};

static void *by_sandbox;
static struct ARRAY(uint64_t) changed;

/* Takes over `line`, which goes last. An earlier one that differs only in its time goes. */
static void add_line(struct texts *lines, char *line)
{
    size_t dropped = lines->count == REFUSALS_SHOWN ? 0 : lines->count;

    for (size_t i = 0; i < lines->count; i++)
        if (strcmp(lines->at[i] + TIME_LEN, line + TIME_LEN) == 0)
            dropped = i;
    if (dropped < lines->count) {
        free(lines->at[dropped]);
        memmove(lines->at + dropped, lines->at + dropped + 1,
                (--lines->count - dropped) * sizeof(*lines->at));
    }
    ARRAY_ADD(lines, line);
}

static struct shown *take_over(uint64_t sandbox, int file)
{
    struct shown *shown = xcalloc(1, sizeof(*shown));
    AUTO_FREE char *before = NULL;

    shown->sandbox = sandbox;
    (void)file_read_fd(file, RECEIPT_TEXT_MAX, &before, NULL);
    for (char *rest = before, *line; (line = strsep(&rest, "\n")) && strlen(line) > TIME_LEN;)
        add_line(&shown->lines, xstrdup(line));
    tree_add(&by_sandbox, shown, tree_by_id);
    return shown;
}

void refused_add(uint64_t sandbox, int file, json_object *record)
{
    if (!json_is_text(json_object_object_get(record, "verdict"), "deny"))
        return;
    /* It may be an address that the resolver kept from it. */
    if (json_get_text(record, "name"))
        json_object_object_del(record, "address");
    struct shown *shown = tree_find(&by_sandbox, &sandbox, tree_by_id) ?: take_over(sandbox, file);
    AUTO_FREE char *destination = words_for_destination(record);
    const char *entry = json_get_text(record, "suggest");

    add_line(&shown->lines,
             xasprintf("%.*sZ  %s  %s  %s%s", (int)TIME_LEN - 1, json_get_text(record, "time"),
                       destination, json_get_text(record, "reason"),
                       entry ? "ask the operator to allow: " : "",
                       entry ?: words_of_advice(record)));
    if (!shown->has_changed)
        ARRAY_ADD(&changed, sandbox);
    shown->has_changed = true;
}

void refused_forget(uint64_t sandbox)
{
    AUTO_FREE struct shown *shown = tree_find(&by_sandbox, &sandbox, tree_by_id);

    if (!shown)
        return;
    tree_remove(&by_sandbox, shown, tree_by_id);
    texts_free(&shown->lines);
}

static void send_text(struct shown *shown)
{
    AUTO_FREE char *text = NULL;

    ARRAY_EACH (line, &shown->lines) {
        text_append(&text, *line);
        text_append(&text, "\n");
    }
    queue_tell(&(struct receipt){RECORDER_REFUSED, .sandbox = shown->sandbox}, text);
    shown->has_changed = false;
}

int refused_flush(void)
{
    static struct bucket flushes;

    if (changed.count == 0)
        return -1;
    if (!bucket_take(&flushes, FLUSHES_PER_SECOND, FLUSHES_PER_SECOND / 2))
        return (int)(bucket_wait_ns(&flushes, FLUSHES_PER_SECOND) / 1000000) + 1;
    ARRAY_EACH (sandbox, &changed) {
        struct shown *shown = tree_find(&by_sandbox, sandbox, tree_by_id);

        if (shown)
            send_text(shown);
    }
    changed.count = 0;
    return -1;
}
