/* A load generator for what wrk and h2load cannot do: line protocols, full TLS handshakes, idle
 * and stalled clients, and checking every byte of every reply.
 *
 * Usage: loadgen MODE PORT REQUEST-FILE REPLY-FILE CONNECTIONS DEPTH SECONDS [http|websocket] [tls]
 *
 *   repeat     Each connection sends DEPTH requests, reads the replies, and starts over.
 *   reconnect  The same on a new connection each time, which the server is to close.
 *   hold       Each connection makes one exchange, and another after the pause.
 *   stall      Each connection sends its requests, and reads only after the pause.
 *   fan_out    One connection sends the request, all read the reply, and then they start over.
 *
 * To pause is to print "paused" and wait for the end of standard input. With `http`, each reply
 * follows the head of a 200 response. With `websocket`, all connections shake hands, and the rest
 * follows a pause. Prints "name value" lines, or fails at the first fault.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAX_BUSY 128 /* holding clients arrive so many at a time */
#define PATIENCE_MS 10000
#define SLOWEST_US 1000000
#define STATUS_LINE "HTTP/1.1 200 "
#define HEAD_END "\r\n\r\n"

typedef struct text {
    char *bytes;
    size_t len;
} text;

typedef struct client {
    int fd;
    SSL *ssl;
    bool is_busy, only_listens;
    long replies_due;
    size_t sent, head_len, head_end_len, matched;
    double started;
} client;

static struct {
    struct sockaddr_in address;
    text requests, reply;
    long depth;
    bool is_http, is_websocket, reconnects, stalls;
    SSL_CTX *tls;
    double deadline; /* until which a client starts over */
} plan;

static int poller;
static long busy, replies, exchanges;
static long latencies[SLOWEST_US + 1]; /* exchanges, by their microseconds */
static const char *cipher = "none";

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static text read_file(const char *path, long copies)
{
    struct stat status;
    FILE *file = fopen(path, "r");
    if (!file || fstat(fileno(file), &status) < 0)
        err(1, "%s", path);
    size_t len = (size_t)status.st_size;
    char *bytes = malloc(len * copies);
    if (!bytes || fread(bytes, len, 1, file) != 1)
        errx(1, "cannot read %s", path);
    for (long i = 1; i < copies; i++)
        memcpy(bytes + len * i, bytes, len);
    fclose(file);
    return (text){bytes, len * copies};
}

static void dial(client *c)
{
    c->fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = c};
    if (c->fd < 0 || setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        err(1, "socket");
    if (connect(c->fd, (void *)&plan.address, sizeof plan.address) < 0 && errno != EINPROGRESS)
        err(1, "connect");
    if (epoll_ctl(poller, EPOLL_CTL_ADD, c->fd, &event) < 0)
        err(1, "epoll_ctl");
    if (plan.tls) {
        c->ssl = SSL_new(plan.tls);
        if (!c->ssl || !SSL_set_fd(c->ssl, c->fd))
            errx(1, "cannot start TLS");
        SSL_set_connect_state(c->ssl);
    }
}

/* Takes the result of a read or a write. Returns the bytes moved, 0 at the end, or -1 to wait. */
static ssize_t outcome(client *c, ssize_t result)
{
    if (result > 0)
        return result;
    if (!c->ssl) {
        if (result < 0 && errno != EAGAIN)
            err(1, "after %ld replies", replies);
        return result;
    }
    int error = SSL_get_error(c->ssl, (int)result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return -1;
    if (error != SSL_ERROR_ZERO_RETURN)
        errx(1, "TLS error %d after %ld replies", error, replies);
    return 0;
}

static void send_requests(client *c)
{
    while (c->sent < plan.requests.len) {
        const char *from = plan.requests.bytes + c->sent;
        size_t len = plan.requests.len - c->sent;
        ssize_t n =
            outcome(c, c->ssl ? SSL_write(c->ssl, from, (int)len) : send(c->fd, from, len, 0));
        if (n <= 0)
            return;
        c->sent += n;
    }
    if (c->ssl)
        cipher = SSL_get_cipher_name(c->ssl);
}

static void begin_exchange(client *c)
{
    c->started = now();
    if (c->fd < 0)
        dial(c);
    c->is_busy = true;
    c->replies_due = plan.depth;
    c->sent = c->only_listens ? plan.requests.len : 0;
    busy++;
    send_requests(c);
}

static void end_exchange(client *c)
{
    double ended = now();
    long micros = (long)((ended - c->started) * 1e6);
    latencies[micros < SLOWEST_US ? micros : SLOWEST_US]++;
    exchanges++;
    c->is_busy = false;
    busy--;
    if (plan.reconnects) {
        SSL_free(c->ssl);
        close(c->fd);
        *c = (client){.fd = -1};
    }
    if (ended < plan.deadline)
        begin_exchange(c);
}

static void check_replies(client *c, const char *at, const char *end)
{
    while (at < end) {
        if (c->replies_due == 0)
            errx(1, "bytes after the last reply");
        if (plan.is_http && c->head_end_len < strlen(HEAD_END)) {
            if (c->head_len < strlen(STATUS_LINE) && *at != STATUS_LINE[c->head_len++])
                errx(1, "a response other than %s", STATUS_LINE);
            c->head_end_len = *at++ == HEAD_END[c->head_end_len] ? c->head_end_len + 1 : 0;
            continue;
        }
        size_t len = plan.reply.len - c->matched;
        len = len < (size_t)(end - at) ? len : (size_t)(end - at);
        if (memcmp(at, plan.reply.bytes + c->matched, len) != 0)
            errx(1, "a wrong reply, at or after its byte %zu", c->matched);
        at += len;
        c->matched += len;
        if (c->matched == plan.reply.len) {
            c->matched = c->head_len = c->head_end_len = 0;
            c->replies_due--;
            replies++;
        }
    }
}

static void read_replies(client *c)
{
    static char buffer[256 * 1024];
    while (c->replies_due > 0 || plan.reconnects) {
        ssize_t n = outcome(c, c->ssl ? SSL_read(c->ssl, buffer, sizeof buffer)
                                      : recv(c->fd, buffer, sizeof buffer, 0));
        if (n < 0)
            return;
        if (n == 0 && c->replies_due > 0)
            errx(1, "the server closed a connection after %ld replies in all", replies);
        if (n == 0)
            break;
        check_replies(c, buffer, buffer + n);
    }
    end_exchange(c);
}

static void step(client *c)
{
    if (c->is_busy && c->sent < plan.requests.len)
        send_requests(c);
    if (!c->is_busy || c->sent < plan.requests.len)
        return;
    if (plan.stalls) {
        c->is_busy = false;
        busy--;
    } else {
        read_replies(c);
    }
}

static void run_until_busy_is(long most)
{
    while (busy > most) {
        struct epoll_event events[256];
        int n = epoll_wait(poller, events, 256, PATIENCE_MS);
        if (n == 0)
            errx(1, "no answer on %ld connections for %d ms", busy, PATIENCE_MS);
        for (int i = 0; i < n; i++)
            step(events[i].data.ptr);
    }
}

static void run_all(client *clients, long count)
{
    for (long i = 0; i < count; i++) {
        if (now() >= plan.deadline)
            run_until_busy_is(MAX_BUSY - 1);
        if (clients[i].replies_due == 0) {
            begin_exchange(&clients[i]);
        } else { /* it stalled, and its edge has passed */
            clients[i].is_busy = true;
            busy++;
            step(&clients[i]);
        }
    }
    run_until_busy_is(0);
}

static void open_websocket(client *c)
{
    static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
                                  "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                                  "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    char head[1024] = "";
    dial(c);
    if (poll(&(struct pollfd){.fd = c->fd, .events = POLLOUT}, 1, PATIENCE_MS) != 1 ||
        send(c->fd, request, strlen(request), 0) < 0 ||
        poll(&(struct pollfd){.fd = c->fd, .events = POLLIN}, 1, PATIENCE_MS) != 1 ||
        recv(c->fd, head, sizeof head - 1, 0) < 0 || strstr(head, "HTTP/1.1 101 ") != head ||
        !strstr(head, HEAD_END))
        errx(1, "no WebSocket, but: %s", head);
}

static void run_fan_outs(client *clients, long count, double deadline)
{
    do {
        for (long i = count - 1; i >= 0; i--) {
            clients[i].only_listens = i > 0;
            begin_exchange(&clients[i]);
        }
        run_until_busy_is(0);
    } while (now() < deadline);
}

static void pause_for_input(void)
{
    puts("paused");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
}

static void report(double seconds)
{
    long p99 = 0;
    for (long seen = latencies[0]; seen * 100 < exchanges * 99; seen += latencies[p99])
        p99++;
    printf("requests %ld\nseconds %f\np99_us %ld\ncipher %s\n", replies, seconds, p99, cipher);
}

int main(int argc, char **argv)
{
    if (argc < 8)
        errx(2, "too few arguments");
    signal(SIGPIPE, SIG_IGN);
    long count = strtol(argv[5], NULL, 10);
    plan.address.sin_family = AF_INET;
    plan.address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    plan.address.sin_port = htons((uint16_t)strtol(argv[2], NULL, 10));
    plan.depth = strtol(argv[6], NULL, 10);
    plan.requests = read_file(argv[3], plan.depth);
    plan.reply = read_file(argv[4], 1);
    plan.reconnects = strcmp(argv[1], "reconnect") == 0;
    plan.stalls = strcmp(argv[1], "stall") == 0;
    for (int i = 8; i < argc; i++) {
        plan.is_http |= strcmp(argv[i], "http") == 0;
        plan.is_websocket |= strcmp(argv[i], "websocket") == 0;
        if (strcmp(argv[i], "tls") == 0 && !(plan.tls = SSL_CTX_new(TLS_client_method())))
            errx(1, "cannot set up TLS");
    }

    client *clients = calloc(count, sizeof *clients);
    poller = epoll_create1(0);
    if (!clients || poller < 0)
        err(1, "cannot start");
    for (long i = 0; i < count; i++)
        clients[i].fd = -1;
    for (long i = 0; i < count && plan.is_websocket; i++)
        open_websocket(&clients[i]);
    if (plan.is_websocket)
        pause_for_input();

    double started = now();
    bool pauses = plan.stalls || strcmp(argv[1], "hold") == 0;
    double deadline = pauses ? 0 : started + strtod(argv[7], NULL);
    if (strcmp(argv[1], "fan_out") == 0) {
        run_fan_outs(clients, count, deadline);
    } else {
        plan.deadline = deadline;
        run_all(clients, count);
    }
    if (pauses) {
        pause_for_input();
        plan.stalls = false;
        run_all(clients, count);
    }
    report(now() - started);
    free(clients);
    return 0;
}
