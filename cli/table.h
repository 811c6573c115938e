/* Aligned columns on stdout, in colour on a terminal unless NO_COLOR is set. */
#pragma once

#include "base/util.h"

enum colour {
    COLOUR_NONE,
    COLOUR_BOLD,
    COLOUR_RED,
    COLOUR_GREEN,
    COLOUR_YELLOW
};

struct table_cell {
    char *text;
    enum colour colour;
};

struct table {
    size_t columns, count;
    struct table_cell *cells;
    bool hides_headings; /* for rows that go on from an earlier table */
};

/* `headings` ends with NULL. */
void table_start(struct table *table, const char *const *headings);
/* Adds the next cell, row by row. Control characters are escaped. */
void table_add(struct table *table, enum colour colour, const char *format, ...) PRINTF(3);
#define SIZE_TEXT_SIZE 16
/* "512", "1.5K", "20.0M". */
const char *table_size(int64_t bytes, char text[SIZE_TEXT_SIZE]);
/* After a row: once there are thousands, prints them, so that the rest is aligned by itself. */
void table_relieve(struct table *table, FILE *out);
/* Prints the table and frees it. */
void table_finish(struct table *table, FILE *out);
