/* On a clock of the test's own. */
#define boot_ns clock_of_test
#include "base/bucket.h"

#include "tests/unit/unit.h"

static uint64_t clock_ns = 100 * NS_PER_S;

uint64_t clock_of_test(void)
{
    return clock_ns;
}

static int take_all(struct bucket *bucket)
{
    int count = 0;

    while (bucket_take(bucket, 10, 3))
        count++;
    return count;
}

static void it_fills_at_its_rate_up_to_its_burst(void **state UNUSED)
{
    struct bucket bucket = {0};

    assert_int_equal(bucket_wait_ns(&bucket, 10), 0);
    assert_int_equal(take_all(&bucket), 3);
    assert_int_equal(bucket_wait_ns(&bucket, 10), NS_PER_S / 10);
    clock_ns += NS_PER_S / 4;
    assert_int_equal(take_all(&bucket), 2);
    assert_int_equal(bucket_wait_ns(&bucket, 10), NS_PER_S / 20);
    clock_ns += 60 * NS_PER_S;
    assert_int_equal(take_all(&bucket), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_fills_at_its_rate_up_to_its_burst)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
