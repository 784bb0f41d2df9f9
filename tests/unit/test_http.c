/* How HTTP messages are framed and rewritten. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <string.h>

#include "base/base.h"
#include "netbridge/wire/wire.h"

#define POST "POST http://a.test/ HTTP/1.1\r\n"

static bool parses(struct http_request *request, const char *head)
{
    ssize_t length = http_head_length(head, strlen(head), 0);
    assert_int_not_equal(length, WIRE_INCOMPLETE);
    return length > 0 && !http_parse_request(request, head, (size_t)length);
}

static void ambiguous_requests_are_malformed(void **state)
{
    (void)state;
    static const char *const heads[] = {
        POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
        POST "Content-Length: 1, 1\r\n\r\n",
        POST "Content-Length: +1\r\n\r\n",
        POST "Content-Length: 0x1\r\n\r\n",
        POST "Content-Length:\r\n\r\n",
        POST "Content-Length: 18446744073709551617\r\n\r\n",
        POST "Content-Length : 1\r\n\r\n",
        POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Content-Length: 1\r\nConnection: content-length\r\n\r\n",
        POST "Transfer-Encoding: gzip, chunked\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Transfer-Encoding: identity\r\n\r\n",
        POST "Transfer-Encoding:\r\n chunked\r\n\r\n",
        POST "Transfer-Encoding: \vchunked\r\n\r\n",
        POST "A: b\nContent-Length: 1\r\n\r\n",
        POST "A: b\rContent-Length: 1\r\n\r\n",
        POST "Host: a\r\nHost: b\r\n\r\n",
        "POST http://a.test/ HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
        "CONNECT a.test:1 HTTP/1.1\r\nContent-Length: 1\r\n\r\n",
        "GET http://a.test/ x HTTP/1.1\r\n\r\n",
        "GET http://a.test/\tx HTTP/1.1\r\n\r\n",
        "GET http://a.test#@b.test/ HTTP/1.1\r\n\r\n",
        "connect a.test:1 HTTP/1.1\r\n\r\n",
        "connect http://a.test/ HTTP/1.1\r\n\r\n",
        "GET https://a.test/ HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "GET http://a.test/ HTTP/2.0\r\n\r\n",
        "\r\n\r\n",
        "\x16\x03\x01",
    };
    struct http_request request;
    assert_true(parses(&request, POST "Content-Length: 1\r\n\r\n"));
    for (size_t i = 0; i < COUNT_OF(heads); i++)
        assert_string_equal(parses(&request, heads[i]) ? heads[i] : "refused", "refused");
}

static void check_rewritten(const char *head, struct http_hop hop, const char *expected)
{
    struct http_request request;
    struct text sent = {0};
    assert_true(parses(&request, head));
    http_write_request(&sent, &request, &hop);
    assert_string_equal(sent.bytes, expected);
    text_free(&sent);
}

static void requests_are_rewritten_for_the_next_hop(void **state)
{
    (void)state;
    check_rewritten("GET HTTP://A.test.?q HTTP/1.0\r\nhOST: b.test\r\nX:  y \r\nUpgrade: h2c\r\n"
                    "Proxy-Connection: close\r\nProxy-Authorization: Basic eA==\r\n\r\n",
                    (struct http_hop){.authority = "a.test"},
                    "GET /?q HTTP/1.0\r\nHost: a.test\r\nX:  y \r\n\r\n");
    check_rewritten(POST "Connection: keep-alive\r\n\r\n",
                    (struct http_hop){"a.test", true, true, "me:\xff\xfe"},
                    POST "Host: a.test\r\nProxy-Authorization: Basic bWU6//4=\r\n"
                         "Connection: close\r\n\r\n");
}

static void responses_are_framed(void **state)
{
    (void)state;
    static const struct {
        const char *head;
        enum body_state body;
        bool closes;
    } cases[] = {
        {"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\n", BODY_COUNTED, false},
        {"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: Close\r\n\r\n", BODY_COMPLETE, true},
        {"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", BODY_CHUNKED, false},
        {"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n", BODY_UNTIL_CLOSE, false},
        {"HTTP/1.0 200\r\n\r\n", BODY_UNTIL_CLOSE, true},
        {"HTTP/1.0 204 \r\nConnection: keep-alive\r\n\r\n", BODY_COMPLETE, false},
        {"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", BODY_COMPLETE, false},
        {"HTTP/1.1 100 Continue\r\n\r\n", BODY_COMPLETE, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct http_response response;
        struct text head = {0};
        text_add(&head, cases[i].head);
        assert_null(http_read_response(&response, &head));
        text_free(&head);
        assert_int_equal(response.head.body.state, cases[i].body);
        assert_int_equal(response.head.closes, cases[i].closes);
    }
}

#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"

static void sloppy_responses_are_made_strict(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"HTTP/1.1 200 OK\nA: b\n\n", OK "A: b\r\n\r\n"},
        {"HTTP/1.1  200OK\n\r\n", OK "\r\n"},
        {"HTTP/2 200\r\n\n", "HTTP/1.1 200 \r\n\r\n"},
        {OK "Content-Length\t :5, 5\r\n\r\n", OK "Content-Length: 5\r\n\r\n"},
        {OK "A: b\r\n\t c\r\nno colon\r\nD e: f\r\n\r\n", OK "A: b c\r\n\r\n"},
        {OK "A: b\rContent-Length: 1\r\n\r\n", OK "A: b Content-Length: 1\r\n\r\n"},
        {OK "Content-Length: 1\r\n" CHUNKED "\r\n", OK CHUNKED "Connection: close\r\n\r\n"},
        {"HTTP/1.0 200 OK\r\n" CHUNKED "\r\n", OK CHUNKED "Connection: close\r\n\r\n"},
        {OK "Transfer-Encoding: identity\r\nContent-Length: 1\n\n", OK "Content-Length: 1\r\n\r\n"},
        {OK "Connection: Transfer-Encoding\n\n", OK "Connection: Transfer-Encoding\r\n\r\n"},
        {OK "Content-Length: 1\r\nContent-Length : 2\r\n\r\n", "bad Content-Length"},
        {OK "Content-Length: 1, 2\r\n\r\n", "bad Content-Length"},
        {OK "Content-Length: 1\r\n 2\r\n\r\n", "bad Content-Length"},
        {"HTTP/1.1 2000 OK\r\n\r\n", "malformed status line"},
        {"HTCPCP/1.0 418\r\n\r\n", "not HTTP/1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct http_response response;
        struct text head = {0};
        text_add(&head, cases[i][0]);
        assert_int_equal(http_response_length(head.bytes, head.length, 0), head.length);
        const char *mistake = http_read_response(&response, &head);
        assert_string_equal(mistake ? mistake : head.bytes, cases[i][1]);
        text_free(&head);
    }
}

static void chunks_end_only_where_they_must(void **state)
{
    (void)state;
    static const char *const malformed[] = {
        "\r\n",
        "1\nx",
        "-1\r\n",
        "0x1\r\n",
        "1 1\r\n",
        "1;a\nb\r\n",
        "1\r\nxy\r\n",
        "8000000000000000\r\n",
        "0\r\nGET http://b.test/ HTTP/1.1\r\n",
        "0\r\n\n",
    };
    static const char whole[] = "2;a=b\r\n\r\n\r\n0\r\nSum: 1\r\n\r\nGET";
    struct body body = {.state = BODY_CHUNKED};
    assert_int_equal(body_scan(&body, whole, strlen(whole)), strlen(whole) - strlen("GET"));
    assert_int_equal(body.state, BODY_COMPLETE);
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        body = (struct body){.state = BODY_CHUNKED};
        body_scan(&body, malformed[i], strlen(malformed[i]));
        assert_int_equal(body.state, BODY_MALFORMED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ambiguous_requests_are_malformed),
        cmocka_unit_test(requests_are_rewritten_for_the_next_hop),
        cmocka_unit_test(responses_are_framed),
        cmocka_unit_test(sloppy_responses_are_made_strict),
        cmocka_unit_test(chunks_end_only_where_they_must),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
