/* Files, and messages that carry them. */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/message.h"
#include "tests/unit/unit.h"

static void a_replaced_file_reads_back_within_a_bound(void **state)
{
    char directory[] = "/tmp/postern-test.XXXXXX";
    AUTO_FREE char *path = xasprintf("%s/file", mkdtemp(directory));
    AUTO_FREE char *text = NULL;
    struct stat status;
    size_t len = 0;

    (void)state;
    assert_int_equal(file_read(path, 9, &text, &len), -ENOENT);
    assert_int_equal(file_replace(path, "longer", 6, 0644), 0);
    assert_int_equal(file_replace(path, "a\0b", 3, 0640), 0);
    assert_int_equal(file_read(path, 2, &text, &len), -EFBIG);
    assert_int_equal(file_read(path, 3, &text, &len), 0);
    assert_memory_equal(text, "a\0b", len + 1);
    assert_true(stat(path, &status) == 0 && (status.st_mode & 0777) == 0640);
    assert_true(unlink(path) == 0 && rmdir(directory) == 0);
}

static void an_endless_file_is_refused(void **state)
{
    AUTO_FREE char *text = NULL;

    (void)state;
    assert_int_equal(file_read("/dev/zero", 100000, &text, NULL), -EFBIG);
}

static void a_message_carries_descriptors_whole_or_not_at_all(void **state)
{
    struct message_fds fds = {0};
    char data[4];
    int pair[2];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    assert_int_equal(message_send(pair[0], "abcd", 4, &pair[0], 1), 4);
    assert_int_equal(message_receive(pair[1], data, sizeof(data), &fds), 4);
    assert_int_equal(fds.count, 1);
    assert_int_equal(fcntl(fds.fd[0], F_GETFD), FD_CLOEXEC);
    message_fds_close(&fds);

    assert_int_equal(message_send(pair[0], "abcde", 5, &pair[0], 1), 5);
    assert_int_equal(message_receive(pair[1], data, sizeof(data), &fds), -EMSGSIZE);
    close(pair[0]);
    /* The send fails only if no copy of the other end was left open. */
    assert_int_equal(message_send(pair[1], "a", 1, NULL, 0), -EPIPE);
    close(pair[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replaced_file_reads_back_within_a_bound),
        cmocka_unit_test(an_endless_file_is_refused),
        cmocka_unit_test(a_message_carries_descriptors_whole_or_not_at_all),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
