/* A load generator for NNTP, where servers word their answers differently.
 *
 * Usage: newsload PORT OPENING REQUESTS-FILE STATUS LINES CONNECTIONS DEPTH SECONDS [hold] [tls]
 *
 * After the greeting, each connection sends the command OPENING. Then it sends DEPTH requests,
 * chosen at random from those in the file, reads the answers, and starts over. In the file a NUL
 * ends each request, and a run of \1 stands for digits that are never the same twice.
 *
 * Every answer must have the code STATUS; one of 3xx before it is passed over. Unless LINES is
 * negative, a block of at least so many lines follows. With `hold`, each connection makes one
 * exchange, and another after "paused" has been printed and standard input has ended.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MAX_REQUESTS = 1 << 20, PATIENCE_MS = 30000, SLOWEST_US = 1000000 };

typedef struct client {
    int fd;
    SSL *ssl;
    long answers_due, lines;
    bool is_opening, in_block;
    char start[40]; /* of the line being read */
    size_t line_len;
    double started;
} client;

static const char *requests[MAX_REQUESTS], *status;
static long request_count, least_lines, depth, busy, answers, exchanges;
static long latencies[SLOWEST_US + 1];
static unsigned long long serial;
static double deadline;
static int poller;
static SSL_CTX *tls;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void read_requests(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        err(1, "%s", path);
    while (request_count < MAX_REQUESTS) {
        char *request = NULL;
        if (getdelim(&request, &(size_t){0}, '\0', file) <= 0) {
            free(request);
            break;
        }
        requests[request_count++] = request;
    }
    fclose(file);
    if (request_count == 0)
        errx(1, "%s has no requests", path);
}

static void send_all(const client *c, const char *bytes, size_t len)
{
    ssize_t sent = tls ? SSL_write(c->ssl, bytes, (int)len) : send(c->fd, bytes, len, MSG_NOSIGNAL);
    if (sent != (ssize_t)len)
        err(1, "send");
}

/* Every run of \1 in one request gets the same digits. */
static void fill_in_serial(char *at, const char *end)
{
    serial++;
    while ((at = memchr(at, 1, (size_t)(end - at))))
        for (unsigned long long rest = serial; at < end && *at == 1; rest /= 10)
            *at++ = (char)('0' + rest % 10);
}

static void begin_exchange(client *c)
{
    static char batch[4 << 20];
    size_t len = 0;
    for (long i = 0; i < depth; i++) {
        const char *request = requests[random() % request_count];
        size_t size = strlen(request);
        if (size >= sizeof batch - len)
            errx(1, "the requests are too large");
        memcpy(batch + len, request, size + 1);
        fill_in_serial(batch + len, batch + len + size);
        len += size;
    }
    c->answers_due = depth;
    c->started = now();
    busy++;
    send_all(c, batch, len);
}

static void end_answer(client *c)
{
    answers += !c->is_opening;
    if (--c->answers_due > 0)
        return;
    busy--;
    if (c->is_opening) {
        c->is_opening = false;
        return;
    }
    double ended = now();
    long micros = (long)((ended - c->started) * 1e6);
    latencies[micros >= 0 && micros < SLOWEST_US ? micros : SLOWEST_US]++;
    exchanges++;
    if (ended < deadline)
        begin_exchange(c);
}

static void take_line(client *c)
{
    if (c->in_block) {
        if (c->line_len != strlen(".\r\n") || c->start[0] != '.') {
            c->lines++;
            return;
        }
        if (c->lines < least_lines)
            errx(1, "a block of only %ld lines", c->lines);
        c->in_block = false;
    } else if (c->start[0] == '3') {
        return;
    } else if (c->is_opening ? c->start[0] != '2' : memcmp(c->start, status, 3) != 0) {
        errx(1, "a wrong answer: %.*s", (int)strcspn(c->start, "\r"), c->start);
    } else if (!c->is_opening && least_lines >= 0) {
        c->in_block = true;
        c->lines = 0;
        return;
    }
    end_answer(c);
}

static void read_answers(client *c)
{
    static char buffer[256 * 1024];
    ssize_t got =
        tls ? SSL_read(c->ssl, buffer, sizeof buffer) : recv(c->fd, buffer, sizeof buffer, 0);
    if (got <= 0)
        errx(1, "the server closed a connection after %ld answers in all", answers);
    for (const char *at = buffer, *end = buffer + got; at < end;) {
        const char *lf = memchr(at, '\n', (size_t)(end - at));
        size_t len = (size_t)((lf ? lf + 1 : end) - at);
        size_t kept = c->in_block ? 1 : sizeof c->start - 1;
        if (c->line_len < kept)
            memcpy(c->start + c->line_len, at, len < kept - c->line_len ? len : kept - c->line_len);
        c->line_len += len;
        at += len;
        if (lf) {
            take_line(c);
            c->line_len = 0;
        }
    }
}

static void run_until_quiet(void)
{
    while (busy > 0) {
        struct epoll_event events[256];
        int count = epoll_wait(poller, events, 256, PATIENCE_MS);
        if (count == 0)
            errx(1, "no answer on %ld connections for %d ms", busy, PATIENCE_MS);
        for (int i = 0; i < count; i++)
            read_answers(events[i].data.ptr);
    }
}

static void await_one_answer(client *c)
{
    c->is_opening = true;
    c->answers_due = busy = 1;
    run_until_quiet();
}

static void open_client(client *c, long port, const char *opening)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = c};
    c->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (c->fd < 0 || setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        connect(c->fd, (void *)&address, sizeof address) < 0 ||
        epoll_ctl(poller, EPOLL_CTL_ADD, c->fd, &event) < 0)
        err(1, "cannot connect");
    if (tls && (!(c->ssl = SSL_new(tls)) || !SSL_set_fd(c->ssl, c->fd) || SSL_connect(c->ssl) != 1))
        errx(1, "cannot start TLS");
    await_one_answer(c);
    send_all(c, opening, strlen(opening));
    await_one_answer(c);
}

/* Without a deadline, clients go one at a time, so that holding them shows only the idle cost. */
static void run_all(client *clients, long count)
{
    for (long i = 0; i < count; i++) {
        begin_exchange(&clients[i]);
        if (deadline == 0)
            run_until_quiet();
    }
    run_until_quiet();
}

int main(int argc, char **argv)
{
    if (argc < 9)
        errx(2, "too few arguments");
    read_requests(argv[3]);
    status = argv[4];
    least_lines = strtol(argv[5], NULL, 10);
    depth = strtol(argv[7], NULL, 10);
    long count = strtol(argv[6], NULL, 10);
    bool holds = argc > 9 && strcmp(argv[9], "hold") == 0;
    if (strcmp(argv[argc - 1], "tls") == 0 && !(tls = SSL_CTX_new(TLS_client_method())))
        errx(1, "cannot start TLS");
    client *clients = calloc(count, sizeof *clients);
    poller = epoll_create1(0);
    if (!clients || poller < 0)
        err(1, "cannot start");
    for (long i = 0; i < count; i++)
        open_client(&clients[i], strtol(argv[1], NULL, 10), argv[2]);

    double started = now();
    serial = (unsigned long long)(started * 1e6);
    srandom((unsigned)serial);
    deadline = holds ? 0 : started + strtod(argv[8], NULL);
    run_all(clients, count);
    if (holds) {
        puts("paused");
        fflush(stdout);
        while (getchar() != EOF)
            continue;
        run_all(clients, count);
    }
    long p99 = 0;
    for (long seen = latencies[0]; seen * 100 < exchanges * 99; seen += latencies[p99])
        p99++;
    printf("requests %ld\nseconds %f\np99_us %ld\n", answers, now() - started, p99);
    free(clients);
    return 0;
}
