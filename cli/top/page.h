/* Lines of text, for a terminal or for a pipe. */
#pragma once

#include "base/array.h"

enum tone {
    TONE_PLAIN,
    TONE_HEADING,
    TONE_FAINT,
    TONE_SELECTED,
    TONE_WARNING,
    TONE_ALARM,
};

struct line {
    char *text;
    enum tone tone;
};

struct page {
    size_t width, height; /* a height of 0 has no end */
    bool has_unicode;
    struct ARRAY(struct line) lines;
};

void page_free(struct page *page);
/* Adds a line, cut at the page's width. Text from elsewhere must have been escaped. */
void page_add(struct page *page, enum tone tone, const char *format, ...) PRINTF(3);
/* Adds any text, escaped, in as many lines as it needs. It breaks them at spaces where it can. */
void page_wrap(struct page *page, enum tone tone, size_t indent, const char *text);
/* Adds empty lines, or takes lines away, until it has so many. */
void page_fill(struct page *page, size_t count);

/*
 * Appends a cell of that width and a gap to `*line`, escaped. A long text loses its middle, since
 * the end of a host's name says whose it is.
 */
void page_cell(char **line, const char *text, size_t width, bool aligns_right);
/* The same for a graph, whose tallest bar stands for the largest value. Zero is a faint line. */
void page_graph(const struct page *page, char **line, const uint64_t *values, size_t count,
                size_t width);
