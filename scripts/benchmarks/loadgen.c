/* A load generator for what wrk and h2load cannot do: line protocols, full TLS handshakes, idle
 * and stalled clients, and checking every byte of every reply.
 *
 * Usage: loadgen MODE PORT REQUEST-FILE REPLY-FILE CONNECTIONS DEPTH SECONDS [http|websocket] [tls]
 *                [rate RATE SLOW-CONNECTIONS SLOW-REQUEST-FILE SLOW-REPLY-FILE]
 *
 *   repeat     Each connection sends DEPTH requests, reads the replies, and starts over.
 *   reconnect  The same on a new connection each time, which the server is to close.
 *   hold       Each connection makes one exchange, and another after the pause.
 *   stall      Each connection sends its requests, and reads only after the pause.
 *   fan_out    One connection sends the request, all read the reply, and then they start over.
 *   paced      RATE requests fall due each second, and each is timed from then, even if it must
 * wait for a free connection. Meanwhile the slow connections trickle their own requests and sip the
 * replies. The count begins after a second of this.
 *
 * To pause is to print "paused" and wait for the end of standard input. With `http`, each reply
 * follows the head of a 200 response. With `websocket`, all connections shake hands, and the rest
 * follows a pause. Prints "name value" lines, or fails at the first fault.
 */
#include <arpa/inet.h>
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAX_BUSY 128 /* holding clients arrive so many at a time */
#define PATIENCE_MS 10000
#define SLOWEST_US 1000000
#define RAMP_SECONDS 1.0
#define STOPPED_SECONDS 0.002
#define SLOW_TURNS 4      /* a second, for each slow client */
#define SLOW_SEND 16      /* bytes a turn */
#define SLOW_READ 2048    /* bytes a turn, times 1 to 8 */
#define SLOW_SEGMENT 1460 /* with loopback's segments, the kernel would buffer a whole reply */
#define SLOW_WINDOW 16384
#define ANY_DIGIT '\1' /* in a reply's file */
#define STATUS_LINE "HTTP/1.1 200 "
#define HEAD_END "\r\n\r\n"

typedef struct text {
    char *bytes;
    size_t len;
} text;

typedef struct script {
    text requests, reply;
} script;

typedef struct client {
    int fd;
    SSL *ssl;
    size_t sip; /* if it is slow, the bytes that it reads in a turn */
    bool is_busy, only_listens;
    long replies_due;
    size_t sent, head_len, head_end_len, matched;
    double started;
} client;

static struct {
    struct sockaddr_in address;
    script usual, slow;
    long depth, rate, slow_count;
    bool is_http, is_websocket, reconnects, stalls;
    SSL_CTX *tls;
    double deadline; /* until which a client starts over */
} plan;

static int poller;
static long busy, replies, exchanges, slow_replies;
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

static const script *script_of(const client *c)
{
    return c->sip ? &plan.slow : &plan.usual;
}

static void set_option(const client *c, int level, int name, int value)
{
    if (setsockopt(c->fd, level, name, &value, sizeof value) < 0)
        err(1, "socket");
}

static void dial(client *c)
{
    c->fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = c};
    set_option(c, IPPROTO_TCP, TCP_NODELAY, 1);
    if (c->sip) {
        set_option(c, IPPROTO_TCP, TCP_MAXSEG, SLOW_SEGMENT);
        set_option(c, SOL_SOCKET, SO_RCVBUF, SLOW_WINDOW);
    }
    if (connect(c->fd, (void *)&plan.address, sizeof plan.address) < 0 && errno != EINPROGRESS)
        err(1, "connect");
    if (!c->sip && epoll_ctl(poller, EPOLL_CTL_ADD, c->fd, &event) < 0)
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

static bool send_some(client *c, size_t most)
{
    const text *requests = &script_of(c)->requests;
    const char *from = requests->bytes + c->sent;
    size_t len = MIN(requests->len - c->sent, most);
    ssize_t n = outcome(c, c->ssl ? SSL_write(c->ssl, from, (int)len) : send(c->fd, from, len, 0));
    c->sent += MAX(n, 0);
    return n > 0;
}

static void send_requests(client *c)
{
    while (c->sent < plan.usual.requests.len) {
        if (!send_some(c, SIZE_MAX))
            return;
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
    c->sent = c->only_listens ? plan.usual.requests.len : 0;
    busy++;
    send_requests(c);
}

static void end_exchange(client *c)
{
    double ended = now();
    long micros = (long)((ended - c->started) * 1e6);
    latencies[MIN(micros, SLOWEST_US)]++;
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

static bool matches(const char *bytes, const char *expected, size_t len)
{
    if (memcmp(bytes, expected, len) == 0)
        return true;
    for (size_t i = 0; i < len; i++) {
        if (expected[i] == ANY_DIGIT ? !isdigit((unsigned char)bytes[i]) : bytes[i] != expected[i])
            return false;
    }
    return true;
}

static void check_replies(client *c, const char *at, const char *end)
{
    const text *reply = &script_of(c)->reply;
    while (at < end) {
        if (c->replies_due == 0)
            errx(1, "bytes after the last reply");
        if (plan.is_http && c->head_end_len < strlen(HEAD_END)) {
            if (c->head_len < strlen(STATUS_LINE) && *at != STATUS_LINE[c->head_len++])
                errx(1, "a response other than %s", STATUS_LINE);
            c->head_end_len = *at++ == HEAD_END[c->head_end_len] ? c->head_end_len + 1 : 0;
            continue;
        }
        size_t len = MIN(reply->len - c->matched, (size_t)(end - at));
        if (!matches(at, reply->bytes + c->matched, len))
            errx(1, "a wrong reply, at or after its byte %zu", c->matched);
        at += len;
        c->matched += len;
        if (c->matched == reply->len) {
            c->matched = c->head_len = c->head_end_len = 0;
            c->replies_due--;
            *(c->sip ? &slow_replies : &replies) += 1;
        }
    }
}

/* Returns as `outcome` does. */
static ssize_t read_some(client *c)
{
    static char buffer[256 * 1024];
    size_t len = c->sip ? c->sip : sizeof buffer;
    ssize_t n =
        outcome(c, c->ssl ? SSL_read(c->ssl, buffer, (int)len) : recv(c->fd, buffer, len, 0));
    if (n == 0 && c->replies_due > 0)
        errx(1, "the server closed a connection after %ld replies in all", replies);
    if (n > 0)
        check_replies(c, buffer, buffer + n);
    return n;
}

static void read_replies(client *c)
{
    while (c->replies_due > 0 || plan.reconnects) {
        ssize_t n = read_some(c);
        if (n < 0)
            return;
        if (n == 0)
            break;
    }
    end_exchange(c);
}

static void step(client *c)
{
    if (c->is_busy && c->sent < plan.usual.requests.len)
        send_requests(c);
    if (!c->is_busy || c->sent < plan.usual.requests.len)
        return;
    if (plan.stalls) {
        c->is_busy = false;
        busy--;
    } else {
        read_replies(c);
    }
}

static int step_ready(int timeout_ms)
{
    struct epoll_event events[256];
    int n = epoll_wait(poller, events, 256, timeout_ms);
    for (int i = 0; i < n; i++)
        step(events[i].data.ptr);
    return n;
}

static void run_until_busy_is(long most)
{
    while (busy > most) {
        if (step_ready(PATIENCE_MS) == 0)
            errx(1, "no answer on %ld connections for %d ms", busy, PATIENCE_MS);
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

static client *new_clients(long count)
{
    client *clients = calloc(count, sizeof *clients);
    if (!clients)
        err(1, "cannot start");
    for (long i = 0; i < count; i++)
        clients[i].fd = -1;
    return clients;
}

static void dial_slow(client *c, size_t sip)
{
    c->sip = sip;
    c->replies_due = 1;
    dial(c);
    for (short event = POLLOUT; !send_some(c, SLOW_SEND); event = POLLIN) {
        if (poll(&(struct pollfd){.fd = c->fd, .events = event}, 1, PATIENCE_MS) != 1)
            errx(1, "a slow client cannot connect");
    }
}

static void take_slow_turn(client *c)
{
    if (c->replies_due == 0) {
        c->replies_due = 1;
        c->sent = 0;
    }
    if (c->sent < plan.slow.requests.len)
        send_some(c, SLOW_SEND);
    else
        read_some(c);
}

/* It spins, since waking from a sleep would add the generator's own delay to each request's.
 * If the machine stops it even so, the schedule waits: that is no delay of the server's. */
static void keep_pace(client *clients, long count, client *slow, double seconds)
{
    double began = now(), last = began, rate = (double)plan.rate;
    double slow_rate = (double)plan.slow_count * SLOW_TURNS;
    for (long sent = 0, next = 0, turns = 0; (double)sent < rate * seconds; step_ready(0)) {
        double gap = now() - last;
        last += gap;
        began += gap > STOPPED_SECONDS ? gap : 0;
        double elapsed = last - began, due = (double)sent / rate;
        if (elapsed - due > PATIENCE_MS / 1e3)
            errx(1, "the server cannot keep up");
        if (due <= elapsed && busy < count) {
            while (clients[next % count].is_busy)
                next++;
            client *c = &clients[next++ % count];
            begin_exchange(c);
            c->started = began + due;
            sent++;
        } else if ((double)turns < elapsed * slow_rate) {
            take_slow_turn(&slow[turns++ % plan.slow_count]);
        }
    }
    run_until_busy_is(0);
}

/* Returns when the count began. */
static double run_paced(client *clients, long count, double seconds)
{
    client *slow = new_clients(plan.slow_count);
    for (long i = 0; i < plan.slow_count; i++)
        dial_slow(&slow[i], SLOW_READ * (1 + i % 8));
    run_all(clients, count);
    keep_pace(clients, count, slow, RAMP_SECONDS);
    memset(latencies, 0, sizeof latencies);
    replies = exchanges = 0;
    double began = now();
    keep_pace(clients, count, slow, seconds);
    free(slow);
    return began;
}

static void pause_for_input(void)
{
    puts("paused");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
}

static long percentile_us(long per_mille)
{
    long micros = 0;
    for (long seen = latencies[0]; seen * 1000 < exchanges * per_mille; seen += latencies[micros])
        micros++;
    return micros;
}

static void report(double seconds)
{
    printf("requests %ld\nslow_replies %ld\nseconds %f\ncipher %s\n", replies, slow_replies,
           seconds, cipher);
    printf("p50_us %ld\np99_us %ld\np999_us %ld\nmax_us %ld\n", percentile_us(500),
           percentile_us(990), percentile_us(999), percentile_us(1000));
}

static void make_plan(int argc, char **argv)
{
    plan.address.sin_family = AF_INET;
    plan.address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    plan.address.sin_port = htons((uint16_t)strtol(argv[2], NULL, 10));
    plan.depth = strtol(argv[6], NULL, 10);
    plan.usual = (script){read_file(argv[3], plan.depth), read_file(argv[4], 1)};
    plan.reconnects = strcmp(argv[1], "reconnect") == 0;
    plan.stalls = strcmp(argv[1], "stall") == 0;
    for (int i = 8; i < argc; i++) {
        plan.is_http |= strcmp(argv[i], "http") == 0;
        plan.is_websocket |= strcmp(argv[i], "websocket") == 0;
        if (strcmp(argv[i], "tls") == 0 && !(plan.tls = SSL_CTX_new(TLS_client_method())))
            errx(1, "cannot set up TLS");
        if (strcmp(argv[i], "rate") == 0 && i + 4 < argc) {
            plan.rate = strtol(argv[i + 1], NULL, 10);
            plan.slow_count = strtol(argv[i + 2], NULL, 10);
            plan.slow = (script){read_file(argv[i + 3], 1), read_file(argv[i + 4], 1)};
        }
    }
}

int main(int argc, char **argv)
{
    if (argc < 8)
        errx(2, "too few arguments");
    signal(SIGPIPE, SIG_IGN);
    make_plan(argc, argv);
    long count = strtol(argv[5], NULL, 10);
    client *clients = new_clients(count);
    poller = epoll_create1(0);
    if (poller < 0)
        err(1, "cannot start");
    for (long i = 0; i < count && plan.is_websocket; i++)
        open_websocket(&clients[i]);
    if (plan.is_websocket)
        pause_for_input();

    double started = now(), seconds = strtod(argv[7], NULL);
    if (strcmp(argv[1], "paced") == 0) {
        started = run_paced(clients, count, seconds);
    } else if (strcmp(argv[1], "fan_out") == 0) {
        run_fan_outs(clients, count, started + seconds);
    } else if (plan.stalls || strcmp(argv[1], "hold") == 0) {
        run_all(clients, count);
        pause_for_input();
        plan.stalls = false;
        run_all(clients, count);
    } else {
        plan.deadline = started + seconds;
        run_all(clients, count);
    }
    report(now() - started);
    free(clients);
    return 0;
}
