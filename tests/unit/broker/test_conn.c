#include "broker/conn.h"
#include "tests/unit/unit.h"

static void the_transitions_are_those_of_the_table(void **state UNUSED)
{
    static const struct {
        enum conn_event event;
        enum conn_state from, to;
    } table[] = {
        {CONN_CONNECTED, CONN_CONNECTING, CONN_OPEN},
        {CONN_SHUTS, CONN_OPEN, CONN_SHUTTING},
        {CONN_FINISHES, CONN_OPEN, CONN_FINISHING},
        {CONN_FINISHES, CONN_SHUTTING, CONN_FINISHING},
        {CONN_FINISHES, CONN_SHUT, CONN_LINGERING},
        {CONN_ALL_SENT, CONN_SHUTTING, CONN_SHUT},
        {CONN_ALL_SENT, CONN_FINISHING, CONN_LINGERING},
        {CONN_CLOSES, CONN_CONNECTING, CONN_UNREACHED},
    };

    for (enum conn_state from = 0; from <= CONN_UNREACHED; from++) {
        for (enum conn_event event = 0; event <= CONN_CLOSES; event++) {
            enum conn_state to = event == CONN_CLOSES && from < CONN_CLOSED ? CONN_CLOSED : from;

            for (size_t i = 0; i < COUNT(table); i++)
                to = table[i].event == event && table[i].from == from ? table[i].to : to;
            assert_int_equal(conn_next(from, event), to);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_transitions_are_those_of_the_table)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
