#include "platform/bell.h"

#include "platform/descriptor.h"
#include "platform/features.h"

#include <errno.h>
#include <netinet/in.h>
#include <stddef.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

/* A bell's address is the part of its name that the kernel chooses. */
#if TW_LINUX
/* Bound without a name, a socket gets a NUL and five hex digits for one: see unix(7). */
typedef struct sockaddr_un bell_name;
enum { CHOSEN_AT = offsetof(bell_name, sun_path), CHOSEN_LEN = 6 };
enum { UNCHOSEN_NAME_LEN = CHOSEN_AT, NAME_LEN = CHOSEN_AT + CHOSEN_LEN };

static bell_name blank_name(void)
{
    return (bell_name){.sun_family = AF_UNIX};
}
#else
typedef struct sockaddr_in bell_name;
enum { CHOSEN_AT = offsetof(bell_name, sin_port), CHOSEN_LEN = sizeof(in_port_t) };
enum { UNCHOSEN_NAME_LEN = sizeof(bell_name), NAME_LEN = sizeof(bell_name) };

static bell_name blank_name(void)
{
    return (bell_name){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}
#endif

int tw_bell_open(uint64_t *address)
{
    bell_name name = blank_name();
    int fd = tw_make_socket(TW_LINUX ? AF_UNIX : AF_INET, SOCK_DGRAM);
    if (fd < 0)
        return fd;
    if (bind(fd, (struct sockaddr *)&name, UNCHOSEN_NAME_LEN) < 0 ||
        getsockname(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name}) < 0) {
        int error = errno;
        close(fd);
        return -error;
    }
    *address = 0;
    memcpy(address, (char *)&name + CHOSEN_AT, CHOSEN_LEN);
    return fd;
}

bool tw_bell_ring(int own, uint64_t address)
{
    bell_name name = blank_name();
    memcpy((char *)&name + CHOSEN_AT, &address, CHOSEN_LEN);
    return sendto(own, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&name, NAME_LEN) >= 0 ||
           errno == ECONNREFUSED;
}
