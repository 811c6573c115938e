#include "cli/requests.h"

#include "protocol/words.h"

void requests_print_table(struct refusals *records, bool with_headings)
{
    struct table table;

    table_start(&table, (const char *const[]){"TIME", "SANDBOX", "STATUS", "SENT", "SECRET",
                                              "REQUEST", NULL});
    table.hides_headings = !with_headings;
    for (const char *text; (text = refusals_next(records)); table_relieve(&table, stdout)) {
        AUTO_JSON json_object *record = json_parse(text, strlen(text));
        AUTO_FREE char *request = words_for_destination(record);
        int status = (int)json_get_int(record, "status", 0);
        char size[SIZE_TEXT_SIZE];

        refusals_add_time(&table, record);
        table_add(&table, COLOUR_NONE, "%s", json_get_text(record, "sandbox"));
        table_add(&table, COLOUR_NONE, status ? "%d" : "-", status);
        table_add(&table, COLOUR_NONE, "%s",
                  table_size(json_get_int(record, "sent_bytes", 0), size));
        table_add(&table, COLOUR_YELLOW, "%s", json_get_text(record, "secret") ?: "-");
        table_add(&table, COLOUR_NONE, "%s", request);
    }
    table_finish(&table, stdout);
}
