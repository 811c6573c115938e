/* A timeline against the whole history that it stands for. */
#include "protocol/timeline.h"

#include "tests/unit/unit.h"

#define START 1700000000
#define STORES 5000 /* a minute apart at most, so some days */

static struct timeline_mark history[STORES];

static int64_t sent_before(size_t count, int64_t time)
{
    while (count > 0 && history[count - 1].time >= time)
        count--;
    return count > 0 ? history[count - 1].sums[1] : 0;
}

static void it_leaves_nothing_out_and_adds_no_more_than_is_stated(void **state UNUSED)
{
    AUTO_FREE char *timeline = NULL;
    int64_t now = START, sent = 0;
    unsigned seed = 7;

    for (size_t count = 1; count <= STORES; count++) {
        AUTO_FREE char *before = timeline;

        now += rand_r(&seed) % 4 ? 60 : rand_r(&seed) % 60; /* `postern traffic` stores too */
        sent += count / 300 % 3 == 2 ? 0 : rand_r(&seed) % 1000;
        history[count - 1] = (struct timeline_mark){now, {1, sent, 0}};
        timeline = timeline_add(before, history[count - 1], now, 1);
        int64_t ago = rand_r(&seed) % (count % 2 ? 3600 : now - START + 1);
        int64_t found = timeline_before(timeline, now - ago).sums[1];

        assert_true(found <= sent_before(count, now - ago));
        assert_true(found >= sent_before(count, now - ago - (ago <= 3600 ? 60 : 3600)));
    }
    assert_true(strlen(timeline) < 30 * (size_t)(120 + 2 * (now - START) / 3600));
}

static void a_clock_that_goes_back_and_a_damaged_text_lose_no_later_mark(void **state UNUSED)
{
    AUTO_FREE char *back =
        timeline_add("500:1:10:0", (struct timeline_mark){100, {1, 20, 0}}, 100, 1);
    AUTO_FREE char *mended =
        timeline_add("5:1:1:1 x:y", (struct timeline_mark){9, {1, 2, 3}}, 9, 1);

    assert_string_equal(back, "500:1:10:0 500:1:20:0");
    assert_string_equal(mended, "5:1:1:1 9:1:2:3");
    assert_int_equal(timeline_before("-1:1:1:1", 5).sums[1], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_leaves_nothing_out_and_adds_no_more_than_is_stated),
        cmocka_unit_test(a_clock_that_goes_back_and_a_damaged_text_lose_no_later_mark)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
