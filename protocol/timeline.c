#include "protocol/timeline.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/array.h"

#define MINUTE 60
#define HOUR 3600
#define UNTHINNED_MAX 16

struct marks ARRAY(struct timeline_mark);

static struct marks read_marks(const char *text)
{
    struct marks marks = {0};

    for (char *end = (char *)text; end && *end;) {
        struct timeline_mark mark = {.time = strtoll(end, &end, 10)};

        for (size_t i = 0; i < TIMELINE_SUMS; i++) {
            if (*end != ':')
                return marks;
            mark.sums[i] = strtoll(end + 1, &end, 10);
        }
        if (mark.time < 0 || mark.time > UINT32_MAX)
            return marks;
        ARRAY_ADD(&marks, mark);
    }
    return marks;
}

char *timeline_add(const char *before, struct timeline_mark mark, int64_t now, int64_t coarseness)
{
    struct marks marks = read_marks(before);
    const struct timeline_mark *last = marks.count > 0 ? &marks.at[marks.count - 1] : NULL;
    char *text = NULL;
    size_t len = 0;
    FILE *out = must(open_memstream(&text, &len));
    int64_t kept = 0;

    if (last) /* the clock may have been set back */
        mark.time = MAX(mark.time, last->time);
    if (!last || memcmp(last->sums, mark.sums, sizeof(mark.sums)) != 0)
        ARRAY_ADD(&marks, mark);
    for (size_t i = 0; i < marks.count; i++) {
        const struct timeline_mark *each = &marks.at[i];
        int64_t next = i + 1 < marks.count ? each[1].time : INT64_MAX;

        if (marks.count > UNTHINNED_MAX && i > 0 &&
            next - kept <= coarseness * (next >= now - HOUR ? MINUTE : HOUR))
            continue;
        kept = each->time;
        fprintf(out, "%s%" PRId64 ":%" PRId64 ":%" PRId64 ":%" PRId64, i ? " " : "", each->time,
                each->sums[0], each->sums[1], each->sums[2]);
    }
    free(marks.at);
    return must(fclose(out) == 0 ? text : NULL);
}

struct timeline_mark timeline_before(const char *timeline, int64_t time)
{
    struct marks marks = read_marks(timeline);
    struct timeline_mark found = {0};

    ARRAY_EACH (mark, &marks)
        found = mark->time < time ? *mark : found;
    free(marks.at);
    return found;
}
