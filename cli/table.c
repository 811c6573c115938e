#include "cli/table.h"

#include <stdarg.h>

#define ROWS_HELD_MAX 4096

void table_start(struct table *table, const char *const *headings)
{
    *table = (struct table){0};
    for (; headings[table->columns]; table->columns++)
        table_add(table, COLOUR_BOLD, "%s", headings[table->columns]);
}

void table_add(struct table *table, enum colour colour, const char *format, ...)
{
    char text[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if ((table->count & (table->count - 1)) == 0)
        table->cells = xreallocarray(table->cells, table->count * 2, sizeof(*table->cells));
    table->cells[table->count++] = (struct table_cell){text_show(text, strlen(text)), colour};
}

const char *table_size(int64_t bytes, char text[SIZE_TEXT_SIZE])
{
    double amount = (double)bytes;
    size_t unit = 0;

    for (; amount >= 1024 && unit < 4; unit++)
        amount /= 1024;
    snprintf(text, SIZE_TEXT_SIZE, unit ? "%.1f%c" : "%.0f", amount, " KMGT"[unit]);
    return text;
}

static void print_cell(const struct table_cell *cell, bool in_colour, FILE *out)
{
    static const char *const codes[] = {
        [COLOUR_BOLD] = "1", [COLOUR_RED] = "31", [COLOUR_GREEN] = "32", [COLOUR_YELLOW] = "33"};

    if (in_colour && cell->colour != COLOUR_NONE)
        fprintf(out, "\033[%sm%s\033[0m", codes[cell->colour], cell->text);
    else
        fputs(cell->text, out);
}

void table_finish(struct table *table, FILE *out)
{
    const char *no_colour = getenv("NO_COLOR");
    bool in_colour = isatty(fileno(out)) && !(no_colour && *no_colour);
    AUTO_FREE size_t *widths = xcalloc(table->columns, sizeof(*widths));
    size_t padding = 0; /* owed to the next cell that has text, so that no line ends in spaces */

    for (size_t i = 0; i < table->count; i++) {
        size_t len = strlen(table->cells[i].text), *width = &widths[i % table->columns];

        *width = len > *width ? len : *width;
    }
    for (size_t i = 0; i < table->count; i++) {
        const struct table_cell *cell = &table->cells[i];

        if (table->hides_headings && i < table->columns) {
            free(cell->text);
            continue;
        }
        if (*cell->text) {
            fprintf(out, "%*s", (int)padding, "");
            print_cell(cell, in_colour, out);
            padding = 0;
        }
        padding += widths[i % table->columns] - strlen(cell->text) + 2;
        if ((i + 1) % table->columns == 0) {
            fputc('\n', out);
            padding = 0;
        }
        free(cell->text);
    }
    free(table->cells);
    *table = (struct table){0};
}

void table_relieve(struct table *table, FILE *out)
{
    size_t columns = table->columns;

    if (table->count < ROWS_HELD_MAX * columns)
        return;
    table_finish(table, out);
    *table = (struct table){.columns = columns, .hides_headings = true};
    while (table->count < columns)
        table_add(table, COLOUR_NONE, "%s", "");
}
