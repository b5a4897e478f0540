/*
 * floor PORT: answers every read with one fixed HTTP reply, and parses nothing. What it costs is
 * the kernel's share of a request, which no server can get below.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { MAX_EVENTS = 512 };

static const char REPLY[] = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 13\r\n"
                            "date: Thu, 01 Jan 1970 00:00:00 GMT\r\n\r\nHello, World!";

static void watch(int epoll, int fd, uint32_t events)
{
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = events, .data.fd = fd});
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(argc > 1 ? strtol(argv[1], NULL, 10) : 0),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), epoll = epoll_create1(0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0) {
        perror("floor");
        return EXIT_FAILURE;
    }
    watch(epoll, listener, EPOLLIN);

    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        char request[4096];
        int count = epoll_wait(epoll, events, MAX_EVENTS, -1);
        for (int i = 0; i < count; i++) {
            int fd = events[i].data.fd;
            if (fd == listener)
                watch(epoll, accept(listener, NULL, NULL), EPOLLIN | EPOLLET);
            else if (recv(fd, request, sizeof request, 0) > 0)
                send(fd, REPLY, sizeof REPLY - 1, MSG_NOSIGNAL);
            else
                close(fd);
        }
    }
}
