#include "cli/top/page.h"

#include <stdarg.h>
#include <sys/param.h>

#define GAP "  "
#define ELLIPSIS ".."
#define LEVELS 8

void page_free(struct page *page)
{
    page_fill(page, 0);
    free(TAKE(page->lines.at));
}

void page_add(struct page *page, enum tone tone, const char *format, ...)
{
    char *text = NULL, *end;
    va_list args;

    va_start(args, format);
    int len = vasprintf(&text, format, args);

    va_end(args);
    end = must(len < 0 ? NULL : text);
    /* Only a graph's bars are longer than a byte. */
    for (size_t column = 0; *end && column < page->width; column++)
        for (end++; (*end & 0xc0) == 0x80;)
            end++;
    while (end > text && end[-1] == ' ')
        end--;
    *end = '\0';
    ARRAY_ADD(&page->lines, (struct line){text, tone});
}

void page_wrap(struct page *page, enum tone tone, size_t indent, const char *text)
{
    AUTO_FREE char *shown = text_show(text, strlen(text));
    size_t room = page->width > indent ? page->width - indent : 1;

    for (const char *rest = shown; *rest; rest += *rest == ' ') {
        size_t len = strnlen(rest, room + 1);
        const char *space = len > room ? memrchr(rest, ' ', len) : NULL;

        len = space && space > rest ? (size_t)(space - rest) : MIN(len, room);
        page_add(page, tone, "%*s%.*s", (int)indent, "", (int)len, rest);
        rest += len;
    }
}

void page_fill(struct page *page, size_t count)
{
    while (page->lines.count > count)
        free(page->lines.at[--page->lines.count].text);
    while (page->lines.count < count)
        page_add(page, TONE_PLAIN, "%s", "");
}

void page_cell(char **line, const char *text, size_t width, bool aligns_right)
{
    AUTO_FREE char *shown = text_show(text, strlen(text));
    size_t len = strlen(shown), kept = width - MIN(width, strlen(ELLIPSIS)), head = kept / 3;
    AUTO_FREE char *cell =
        len <= width
            ? xasprintf(aligns_right ? "%*s" GAP : "%-*s" GAP, (int)width, shown)
            : xasprintf("%.*s" ELLIPSIS "%s" GAP, (int)head, shown, shown + len - (kept - head));

    text_append(line, cell);
}

void page_graph(const struct page *page, char **line, const uint64_t *values, size_t count,
                size_t width)
{
    static const char *const bars[2][LEVELS] = {
        {"_", ".", ":", "-", "=", "+", "*", "#"},
        {"\u2581", "\u2582", "\u2583", "\u2584", "\u2585", "\u2586", "\u2587", "\u2588"}};
    size_t first = count - MIN(count, width);
    uint64_t most = 1;

    for (size_t i = first; i < count; i++)
        most = MAX(most, values[i]);
    for (size_t blank = count - first; blank < width; blank++)
        text_append(line, " ");
    for (size_t i = first; i < count; i++)
        text_append(line,
                    bars[page->has_unicode][values[i] ? 1 + values[i] * (LEVELS - 2) / most : 0]);
    text_append(line, GAP);
}
