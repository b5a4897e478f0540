/* Offers HTTP requests at a fixed rate, whether or not they are answered, as a crowd of users does.
 *
 * Usage: overload PORT PATH RATE SECONDS [RATE SECONDS]...
 *
 * A request takes a free connection, or opens one. After a second its client gives up and closes.
 * Prints a line for each tenth of a second: how many requests fell due in it, how many of those got
 * a 200 in time, and how many a 503. Each reply must arrive in one piece.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define PATIENCE 1.0

enum { MAX_REQUESTS = 1 << 20, MAX_FDS = 1 << 16, MAX_TENTHS = 1000, NONE = -1 };

static struct {
    double due;
    int fd; /* NONE once it is over */
} requests[MAX_REQUESTS];
static struct {
    int due, served, refused;
} tenths[MAX_TENTHS];
static int request_on[MAX_FDS], spare[MAX_FDS];
static int spare_count, poller;
static char request[256];
static struct sockaddr_in server = {.sin_family = AF_INET};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void watch(int operation, int fd, unsigned events)
{
    epoll_ctl(poller, operation, fd, &(struct epoll_event){.events = events, .data.fd = fd});
}

static bool ask(int fd)
{
    return send(fd, request, strlen(request), MSG_NOSIGNAL) > 0;
}

static void begin(int number)
{
    int fd = spare_count > 0 ? spare[--spare_count] : NONE;
    if (fd == NONE) {
        fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (fd < 0 || fd >= MAX_FDS ||
            (connect(fd, (struct sockaddr *)&server, sizeof server) < 0 && errno != EINPROGRESS))
            err(1, "cannot connect");
    }
    watch(EPOLL_CTL_ADD, fd, ask(fd) ? EPOLLIN : EPOLLOUT);
    requests[number].fd = fd;
    request_on[fd] = number;
}

static void finish(int fd)
{
    char reply[4096];
    ssize_t len = recv(fd, reply, sizeof reply - 1, 0);
    reply[len > 0 ? len : 0] = '\0';
    int tenth = (int)(requests[request_on[fd]].due * 10);
    tenths[tenth].served += strncmp(reply, "HTTP/1.1 200", strlen("HTTP/1.1 200")) == 0;
    tenths[tenth].refused += strncmp(reply, "HTTP/1.1 503", strlen("HTTP/1.1 503")) == 0;
    requests[request_on[fd]].fd = NONE;
    watch(EPOLL_CTL_DEL, fd, 0);
    if (len <= 0 || strcasestr(reply, "connection: close"))
        close(fd);
    else
        spare[spare_count++] = fd;
}

static void take_events(void)
{
    struct epoll_event events[512];
    int count = epoll_wait(poller, events, 512, 1);
    for (int i = 0; i < count; i++) {
        int fd = events[i].data.fd;
        if (events[i].events == EPOLLOUT && ask(fd))
            watch(EPOLL_CTL_MOD, fd, EPOLLIN);
        else
            finish(fd);
    }
}

/* Returns how many requests there are. */
static int plan(char **phases)
{
    int count = 0;
    for (double start = 0; phases[0]; phases += 2) {
        double rate = strtod(phases[0], NULL), seconds = strtod(phases[1], NULL);
        if (count + rate * seconds >= MAX_REQUESTS || (start + seconds) * 10 >= MAX_TENTHS)
            errx(2, "too many requests, or too long");
        for (int i = 0; i < rate * seconds; i++) {
            requests[count].due = start + i / rate;
            tenths[(int)(requests[count++].due * 10)].due++;
        }
        start += seconds;
    }
    return count;
}

int main(int argc, char **argv)
{
    if (argc < 5 || argc % 2 == 0)
        errx(2, "usage: overload PORT PATH RATE SECONDS [RATE SECONDS]...");
    server.sin_port = htons((uint16_t)strtol(argv[1], NULL, 10));
    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    snprintf(request, sizeof request, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", argv[2]);
    poller = epoll_create1(0);
    int count = plan(argv + 3), next = 0, oldest = 0;
    for (double began = now(); oldest < count; take_events()) {
        double time = now() - began;
        while (next < count && requests[next].due <= time)
            begin(next++);
        for (; oldest < next && requests[oldest].due + PATIENCE <= time; oldest++)
            if (requests[oldest].fd != NONE)
                close(requests[oldest].fd);
    }
    for (int i = 0; i < MAX_TENTHS && tenths[i].due > 0; i++)
        printf("%d %d %d\n", tenths[i].due, tenths[i].served, tenths[i].refused);
    return 0;
}
