/* What root makes of anything that a recorder sends. The test is the recorder. */
#include <sys/socket.h>

#include "base/message.h"
#include "daemon/children/child.h"
#include "daemon/children/recorder.h"
#include "daemon/report/info_files.h"
#include "daemon/report/log_owner.h"

#include "tests/unit/unit.h"

static struct sandbox only = {.config.id = 7};
static int queue = -1;
static size_t texts_written, longest_text;

/* These take the place of the modules that reach outside the process. */

size_t sandbox_count = 1;

struct sandbox *sandbox_by_id(uint64_t id)
{
    return id == only.config.id ? &only : NULL;
}

struct account account_find(const char *name UNUSED, uid_t id)
{
    return (struct account){id, id};
}

int ruleset_file(const struct ruleset *ruleset UNUSED)
{
    return -ENOENT;
}

pid_t launch_program(const struct launch *how)
{
    AUTO(message_fds_close) struct message_fds fds = {0};
    struct recorder_start start;

    assert_int_equal(message_receive(how->link, &start, sizeof(start), &fds), sizeof(start));
    queue = take_fd(&fds.fd[0]);
    return 1;
}

int child_watch(struct child *child, pid_t pid)
{
    child->pid = pid;
    return 0;
}

void child_kill(struct child *child UNUSED)
{
}

void log_give_to(struct account recorder UNUSED, gid_t readers UNUSED)
{
}

void info_write_refused(const struct spec *spec, const char *text)
{
    assert_ptr_equal(spec, &only.spec);
    texts_written++;
    longest_text = strlen(text) > longest_text ? strlen(text) : longest_text;
}

static void queue_one(void)
{
    assert_int_equal(
        recorder_send((struct recorder_message){.type = RECORDER_EVENT}, NULL, NULL, -1), 0);
    event_base_loop(postern.loop, EVLOOP_NONBLOCK);
    assert_true(recv(queue, &(char){0}, 1, MSG_DONTWAIT) == 1);
}

/* The first `len` bytes of the receipt and an endless text. */
static void tell(struct receipt receipt, size_t len)
{
    static char bytes[sizeof(receipt) + RECEIPT_TEXT_MAX + 1];

    memset(bytes + sizeof(receipt), 'x', len > sizeof(receipt) ? len - sizeof(receipt) : 0);
    memcpy(bytes, &receipt, sizeof(receipt));
    assert_int_equal(send(queue, bytes, len, 0), len);
    event_base_loop(postern.loop, EVLOOP_NONBLOCK);
}

static void count_call(void *count)
{
    ++*(int *)count;
}

static void only_a_whole_receipt_for_what_was_sent_ends_a_wait(void **state UNUSED)
{
    int calls = 0;

    queue_one();
    struct receipt right = {RECORDER_EVENT, .serial = recorder_counts()->sent, .sandbox = 7,
                            .lost = {UINT64_MAX, UINT64_MAX}};

    recorder_sync(count_call, &calls);
    tell(right, 0);
    tell(right, sizeof(right) - 1);
    tell(right, sizeof(right) + RECEIPT_TEXT_MAX + 1);
    tell((struct receipt){.serial = right.serial + 1}, sizeof(right));
    tell((struct receipt){.serial = right.serial - 1}, sizeof(right));
    assert_int_equal(calls, 0);
    tell(right, sizeof(right));
    tell(right, sizeof(right));
    assert_int_equal(calls, 1);
    assert_int_equal(only.recording.dropped.count, 1);
}

static void a_text_is_bounded_and_for_a_live_sandbox(void **state UNUSED)
{
    struct receipt refused = {RECORDER_REFUSED, .sandbox = 7};

    tell(refused, sizeof(refused) + RECEIPT_TEXT_MAX + 1);
    tell((struct receipt){RECORDER_REFUSED, .sandbox = 8}, sizeof(refused) + 1);
    assert_int_equal(texts_written, 0);
    tell(refused, sizeof(refused) + RECEIPT_TEXT_MAX);
    assert_int_equal(longest_text, RECEIPT_TEXT_MAX);
}

static void any_receipts_leave_the_counts_sound(void **state UNUSED)
{
    static const uint64_t numbers[] = {0, 1, 7, 1U << 31, UINT32_MAX, UINT64_MAX};
    const struct recorder_counts *counts = recorder_counts();

    for (int i = 0; i < 5000; i++) {
        uint64_t stored = counts->stored, logged = only.recording.drops_logged.count = choose(9);

        if (choose(2))
            queue_one();
        tell((struct receipt){choose(RECORDER_REFUSED + 2),
                              CHOOSE(numbers),
                              choose(2) ? stored + choose(4) : CHOOSE(numbers),
                              CHOOSE(numbers),
                              {CHOOSE(numbers), CHOOSE(numbers)},
                              CHOOSE(numbers)},
             choose(3 * sizeof(struct receipt)));
        assert_in_range(counts->stored, stored, counts->sent);
        assert_in_range(-counts->trouble, 0, EHWPOISON);
        assert_true(only.recording.drops_logged.count <= logged &&
                    only.recording.dropped.count <= counts->stored);
    }
}

static int start(void **state UNUSED)
{
    postern.loop = must(event_base_new());
    return recorder_start(&(struct error){""});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_whole_receipt_for_what_was_sent_ends_a_wait),
        cmocka_unit_test(a_text_is_bounded_and_for_a_live_sandbox),
        cmocka_unit_test(any_receipts_leave_the_counts_sound),
    };

    return cmocka_run_group_tests(tests, start, NULL);
}
