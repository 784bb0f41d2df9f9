/*
 * The states of a host that has request rules or a secret. The bridge reads plain HTTP that comes
 * through the proxy itself. Any other client it hands to nsbox-tls, and from then on the client's
 * place in the connection is taken by a channel, on which nsbox-tls asks about each request.
 */
#include "netbridge/internal.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

static bool is_tls_running(const struct bridge *bridge)
{
    return poll(&(struct pollfd){bridge->tls, 0, 0}, 1, 0) == 0;
}

static enum connection_state hand_over(struct connection *connection)
{
    struct bridge *bridge = connection->bridge;
    struct relay *relay = &connection->relay;
    struct tls_target target = {
        connection->host, connection->port,
        has_request_rules(&bridge->rules.requests, &connection->host, connection->port)};
    int ends[2];
    if (message_channel(ends) < 0)
        return STATE_ABORTED;
    SCOPED_FD own_end = ends[0];
    SCOPED_FD its_end = ends[1];
    reply_connected(connection);
    const struct text *answer = &relay->down.head;
    if ((answer->length && socket_send_all(relay->client.fd, answer->bytes, answer->length) < 0) ||
        message_send_payload(own_end, TLS_TARGET, 0, &target, sizeof target) < 0 ||
        message_send_fds(bridge->tls, TLS_CLIENT, 0, (int[]){relay->client.fd, its_end}, 2) < 0)
        return STATE_ABORTED;
    flow_clear(&relay->down, relay->pipes);
    reactor_close(relay->reactor, &relay->client);
    relay->client.fd = take_fd(&own_end);
    connection->protocol = PROTOCOL_INSPECTED;
    return STATE_INSPECTED;
}

static void report_misplaced(const struct connection *connection, const struct secret_rule *rule)
{
    struct error reason;
    fail(&reason,
         "the placeholder of %s was not swapped, as only HTTPS to its hosts gets the secret",
         rule->name);
    report_refusal(connection, reason.text, false);
}

/* Reports each secret whose placeholder is in the head, or is the given one. */
static void report_placeholders(const struct connection *connection, const char *placeholder)
{
    const struct text *head = &connection->from_client;
    const char *last = "";
    FOR_EACH (rule, &connection->bridge->plan->inspection.secrets) {
        if (!rule->placeholder || strcmp(rule->placeholder, last) == 0)
            continue;
        last = rule->placeholder;
        if (placeholder ? strcmp(placeholder, last) == 0
                        : head_has_placeholder((struct span){head->bytes, head->length}, last))
            report_misplaced(connection, rule);
    }
}

static struct request_summary *new_request(struct connection *connection)
{
    if (!connection->request)
        connection->request = allocate(sizeof *connection->request);
    return connection->request;
}

struct request_decision decide_request(const struct connection *connection)
{
    return request_decide(&connection->bridge->rules.requests, &connection->host, connection->port,
                          connection->request);
}

enum connection_state inspect_enter(struct connection *connection)
{
    const struct bridge *bridge = connection->bridge;
    struct exchange *exchange = &connection->exchange;
    bool is_plain = connection->protocol == PROTOCOL_HTTP;
    if (!is_inspected(&bridge->plan->inspection, &connection->host, connection->port)) {
        if (is_plain)
            report_placeholders(connection, NULL);
        return STATE_ALLOWED;
    }
    if (connection->protocol != PROTOCOL_INSPECTED && !is_tls_running(bridge))
        return reply_denied(connection, TLS_PROGRAM " has ended, so this host stays closed", false);
    if (is_plain) {
        request_summarize(new_request(connection), &exchange->request);
        exchange->is_last_of_server = request_restrict(&exchange->request);
    } else if (connection->protocol != PROTOCOL_INSPECTED) {
        return hand_over(connection);
    }

    struct request_decision decision = decide_request(connection);
    bool may_ask = decision.outcome == REQUEST_NOT_LISTED && bridge->plan->ask;
    connection->asks_about_request = may_ask && !connection->is_request_allowed_once;
    connection->is_request_allowed_once = false;
    if (connection->asks_about_request)
        return STATE_ASK;
    if (decision.reason && !may_ask)
        return reply_denied(connection, decision.reason, false);
    if (is_plain)
        report_placeholders(connection, NULL);
    if (is_plain || connection->request->flags & REQUEST_NEEDS_SERVER)
        return STATE_ALLOWED;
    report_verdict(connection, VERDICT_ALLOW);
    return reply_inspected(connection, TLS_ALLOWED, NULL);
}

enum connection_state inspected_enter(struct connection *connection)
{
    dial_close(&connection->dial);
    reactor_close(connection->relay.reactor, &connection->relay.server);
    relay_wait(&connection->relay, EPOLLIN, 0);
    return STATE_SAME;
}

enum connection_state inspected_ready(struct connection *connection, struct relay_events events)
{
    struct message message;
    if (!events.client)
        return STATE_SAME;
    if (message_receive(connection->relay.client.fd, &message, NULL, 0) < 0)
        return STATE_CLOSED;
    if (message.type == TLS_REQUEST) {
        struct request_summary *request = new_request(connection);
        request->flags = message.value;
        snprintf(request->line, sizeof request->line, "%.*s", MAX_REQUEST_LINE - 1,
                 message.payload);
        return STATE_DECIDE;
    }
    if (message.type == TLS_REFUSED && message.value == 0 && connection->request)
        connection->request->line[0] = '\0'; /* It is not about the last request. */
    if (message.type == TLS_REFUSED)
        report_refusal(connection, message.payload, false);
    else if (message.type == TLS_MISPLACED)
        report_placeholders(connection, message.payload);
    else if (message.type == TLS_CONNECTED && connection->request)
        connection->request->flags &= ~REQUEST_NEEDS_SERVER;
    else
        connection->drain.is_delivered = true;
    return STATE_SAME;
}
