#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include "base/base.h"

#include <cmocka.h>

static int ends[2];

static int open_channel(void **state)
{
    (void)state;
    return message_channel(ends);
}

static int close_channel(void **state)
{
    (void)state;
    close_fd(&ends[0]);
    close_fd(&ends[1]);
    return 0;
}

static void assert_receive_fails(int errno_value)
{
    struct message message;
    int fd;
    assert_int_equal(message_receive(ends[1], &message, &fd, 1), -1);
    assert_int_equal(errno, errno_value);
    assert_int_equal(fd, -1);
}

static void an_error_keeps_its_code_errno_and_text(void **state)
{
    (void)state;
    struct error sent, received;
    struct message message;
    errno = ENOSPC;
    fail_refused(&sent, "no namespace");
    assert_int_equal(message_send_error(ends[0], 3, 125, &sent), 0);
    assert_int_equal(message_write(ends[0], 3, 125, &sent), 0);
    for (int i = 0; i < 2; i++) {
        memset(&message, 'x', sizeof message);
        assert_int_equal(message_receive(ends[1], &message, NULL, 0), 0);
        assert_true(message.type == 3 && message.value == 125);
        message_to_error(&message, &received);
        assert_true(received.code == ERROR_HOST_REFUSED && received.errno_value == ENOSPC);
        assert_string_equal(received.text, sent.text);
    }
}

static void the_largest_payload_arrives_and_is_terminated(void **state)
{
    (void)state;
    static char payload[MAX_PAYLOAD + 1];
    struct message message;
    struct error error;
    memset(payload, 'x', sizeof payload);
    memset(&message, 'x', sizeof message);
    assert_int_equal(message_send_payload(ends[0], 0, 0, payload, MAX_PAYLOAD + 1), -1);
    assert_int_equal(message_send_payload(ends[0], 0, 0, payload, MAX_PAYLOAD), 0);
    assert_int_equal(message_receive(ends[1], &message, NULL, 0), 0);
    assert_int_equal(strlen(message.payload), MAX_PAYLOAD);
    message_to_error(&message, &error);
    assert_int_equal(strlen(error.text), sizeof error.text - 1);
}

static void a_malformed_packet_is_refused(void **state)
{
    (void)state;
    static const struct message untrue = {.length = 100};
    assert_int_equal(write_all(ends[0], "x", 1), 0);
    assert_receive_fails(EPROTO);
    assert_int_equal(write_all(ends[0], &untrue, offsetof(struct message, payload)), 0);
    assert_receive_fails(EPROTO);
    assert_int_equal(write_all(ends[0], &untrue, sizeof untrue), 0);
    assert_receive_fails(EMSGSIZE);
}

static void only_the_expected_number_of_descriptors_is_taken(void **state)
{
    (void)state;
    struct message message;
    int fds[2];
    assert_int_equal(message_send_fd(ends[0], 0, 0, STDERR_FILENO), 0);
    assert_int_equal(message_receive(ends[1], &message, fds, 2), 0);
    assert_int_equal(fcntl(fds[0], F_GETFD), FD_CLOEXEC);
    assert_int_equal(fds[1], -1);
    assert_int_equal(message_send_fds(ends[0], 0, 0, (int[]){fds[0], fds[0]}, 2), 0);
    assert_receive_fails(EMFILE);
    close_fd(&fds[0]);
}

static void the_last_message_outlives_a_peer_that_left_one_unread(void **state)
{
    (void)state;
    assert_int_equal(message_send(ends[1], 1, 0), 0);
    assert_int_equal(message_send(ends[0], 2, 0), 0);
    close_fd(&ends[0]);
    assert_int_equal(message_await(ends[1], 2), 0);
    assert_receive_fails(EPIPE);
}

#define WITH_CHANNEL(test) cmocka_unit_test_setup_teardown(test, open_channel, close_channel)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_CHANNEL(an_error_keeps_its_code_errno_and_text),
        WITH_CHANNEL(the_largest_payload_arrives_and_is_terminated),
        WITH_CHANNEL(a_malformed_packet_is_refused),
        WITH_CHANNEL(only_the_expected_number_of_descriptors_is_taken),
        WITH_CHANNEL(the_last_message_outlives_a_peer_that_left_one_unread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
