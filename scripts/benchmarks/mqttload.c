/* A load generator for MQTT 3.1.1 brokers, at QoS 0. It checks every byte that is delivered.
 *
 * Usage: mqttload PORT TOPICS SUBSCRIBERS DEPTH SECONDS
 *
 * Each topic has one publisher and SUBSCRIBERS. In a round, every publisher sends DEPTH messages
 * and every subscriber reads them. With a DEPTH of 0 there are no publishers: it prints "paused",
 * waits for the end of standard input, and pings on each connection to show that none was dropped.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define TOPIC "sensors/%05ld/level"
enum { TOPIC_LEN = 19, PAYLOAD = 64, MESSAGE = 4 + TOPIC_LEN + PAYLOAD, MAX_DEPTH = 64 };
enum { PATIENCE_SECONDS = 10, MAX_ROUNDS = 1 << 20 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void send_all(int fd, const char *bytes, size_t len)
{
    if (send(fd, bytes, len, MSG_NOSIGNAL) != (ssize_t)len)
        err(1, "send");
}

static void expect(int fd, const char *bytes, size_t len)
{
    char got[MAX_DEPTH * MESSAGE];
    if (recv(fd, got, len, MSG_WAITALL) != (ssize_t)len || memcmp(got, bytes, len) != 0)
        errx(1, "a wrong or missing packet, where type %d was due", (unsigned char)*bytes >> 4);
}

/* With a clean session, an identifier of its own and a keep-alive of 300 s. */
static int log_in(long port)
{
    static long clients;
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0 ||
        connect(fd, (void *)&address, sizeof address) < 0)
        err(1, "connect");
    char packet[64] = "\x10\x20\0\4MQTT\4\2\1\x2c\0\x14";
    sprintf(packet + 14, "load-%07d-%07ld", getpid(), clients++);
    send_all(fd, packet, 2 + (size_t)packet[1]);
    expect(fd, "\x20\2\0\0", 4);
    return fd;
}

static int subscribe(int fd, long topic)
{
    char packet[64] = {(char)0x82, 5 + TOPIC_LEN, 0, 1, 0, TOPIC_LEN};
    sprintf(packet + 6, TOPIC, topic);
    send_all(fd, packet, 2 + (size_t)packet[1]);
    expect(fd, "\x90\3\0\1\0", 5);
    return fd;
}

/* Every message of a round has its own payload, as real readings would. */
static const char *messages(long topic, long depth, long round)
{
    static char bytes[MAX_DEPTH * MESSAGE + 1];
    for (long i = 0; i < depth; i++)
        sprintf(bytes + i * MESSAGE, "\x30%c%c%c" TOPIC "%0*ld", MESSAGE - 2, 0, TOPIC_LEN, topic,
                PAYLOAD, round * depth + i);
    return bytes;
}

static void hold(const int *subscribers, long count)
{
    puts("paused");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    for (long i = 0; i < count; i++) {
        send_all(subscribers[i], "\xc0\0", 2);
        expect(subscribers[i], "\xd0\0", 2);
    }
}

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void run(const int *publishers, const int *subscribers, long topics, long each, long depth,
                double seconds)
{
    static double lengths[MAX_ROUNDS];
    double began = now(), last = began;
    long rounds = 0;
    do {
        for (long t = 0; t < topics; t++)
            send_all(publishers[t], messages(t, depth, rounds), (size_t)depth * MESSAGE);
        for (long t = 0; t < topics; t++) {
            const char *due = messages(t, depth, rounds);
            for (long i = 0; i < each; i++)
                expect(subscribers[t * each + i], due, (size_t)depth * MESSAGE);
        }
        lengths[rounds] = now() - last;
        last += lengths[rounds++];
    } while (last - began < seconds && rounds < MAX_ROUNDS);
    qsort(lengths, (size_t)rounds, sizeof *lengths, by_size);
    printf("requests %ld\nseconds %f\np99_us %.0f\n", rounds * topics * each * depth, last - began,
           lengths[rounds * 99 / 100] * 1e6);
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "usage: mqttload PORT TOPICS SUBSCRIBERS DEPTH SECONDS");
    long port = strtol(argv[1], NULL, 10), topics = strtol(argv[2], NULL, 10);
    long each = strtol(argv[3], NULL, 10), depth = strtol(argv[4], NULL, 10);
    int *publishers = calloc((size_t)(topics * (1 + each)), sizeof(int));
    if (!publishers || depth > MAX_DEPTH)
        errx(2, "too much");
    int *subscribers = publishers + topics;
    for (long i = 0; i < topics * each; i++)
        subscribers[i] = subscribe(log_in(port), i / each);
    for (long t = 0; t < topics && depth > 0; t++)
        publishers[t] = log_in(port);
    if (depth == 0)
        hold(subscribers, topics * each);
    else
        run(publishers, subscribers, topics, each, depth, strtod(argv[5], NULL));
    free(publishers);
    return 0;
}
