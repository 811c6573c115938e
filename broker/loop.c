#include "broker/loop.h"

#include "broker/budget.h"
#include "broker/intake.h"
#include "broker/lobby.h"
#include "broker/upstream.h"

static void settle(void)
{
    conns_flush();
    exchanges_settle();
    conns_flush();
}

/* Only huge heads, or replies that grow as they are searched, can fill the memory so. */
static void keep_within_memory(void)
{
    if (budget_measure(false) != PRESSURE_EXCESS)
        return;
    do
        settle(); /* what has ended may be all the excess */
    while (budget_measure(true) == PRESSURE_EXCESS && exchanges_end_heaviest());
}

void loop_work(void)
{
    while (conns_read_next())
        keep_within_memory();
    settle();
    keep_within_memory();
    while (upstream_send_next()) {
        settle();
        keep_within_memory();
    }
    lobby_admit();
    settle();
}

size_t loop_tick(void)
{
    loop_work(); /* what has come during a pause is not late */
    if (broker.is_crowded)
        intake_make_way();
    size_t count = conns_expire();

    loop_work();
    return count;
}
